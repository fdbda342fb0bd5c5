"""The run: rounds, concurrent calls and stopping."""
