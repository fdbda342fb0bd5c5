"""The config and tool files: models, loading, and errors with file and line."""
