"""Breakpoints inside a buffer: a condition, the places that check it, and what happens then."""
