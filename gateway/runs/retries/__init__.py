"""Tells the retry of a request with no Idempotency-Key from a new, equal request. Start with table.py."""
