"""A few atomic primitives, on Redis or SQLite."""
