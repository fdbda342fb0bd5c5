"""The path of one tool call."""
