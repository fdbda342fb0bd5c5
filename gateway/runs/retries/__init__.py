"""Tells whether a request with no Idempotency-Key is a retry, or a new request that happens to be equal.

`table.py` decides, from the equal tries that came before. `lists.py` is where the store keeps those, `listing.py` keeps
one try's own entries up to date, and `detector.py` puts the three together.
"""
