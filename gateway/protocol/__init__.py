"""What travels between clients, the loop and upstreams. No I/O."""
