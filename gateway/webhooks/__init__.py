"""Events that the gateway posts to a configured URL."""
