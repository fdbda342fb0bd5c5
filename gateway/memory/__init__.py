"""Conversation memory: restores, in later turns, the rounds that the client never saw."""
