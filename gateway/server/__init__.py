"""Routes, the two renderings of an answer, the console and the process's life."""
