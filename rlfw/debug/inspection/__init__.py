"""Reads a saved buffer as data, summarises it and checks it. `folders` is the entry point."""
