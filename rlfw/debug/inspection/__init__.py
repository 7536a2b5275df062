"""Reads a saved buffer as data: `folders.inspect_folder` says what it holds, and checks it."""
