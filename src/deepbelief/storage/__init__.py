"""Model files, and export to other runtimes."""
