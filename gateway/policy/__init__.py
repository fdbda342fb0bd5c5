"""Keys, limits, the journal, the cache, approvals and memory, written once on the store."""
