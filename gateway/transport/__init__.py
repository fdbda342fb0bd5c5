"""Outgoing HTTP, for upstreams and tools alike."""
