"""The one loop, and what it runs on: rows, checkpoints and ranks."""
