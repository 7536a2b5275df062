"""Compares runs, and presents comparisons and inspections as text, JSON, CSV, HTML or PDF."""
