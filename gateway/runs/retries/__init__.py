"""Tells whether a request with no Idempotency-Key is a retry, or a new request that happens to be equal.

`table.py` decides, from the equal tries that came before. `lists.py` is where the store keeps those,
`own_entries.py` moves one try between them, and `detector.py` puts the three together.
"""
