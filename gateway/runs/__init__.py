"""A run's state and journal, and which try of a request may act on them. Start with state.py and ownership.py."""
