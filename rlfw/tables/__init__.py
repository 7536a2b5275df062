"""Reads, writes and encodes users' tables, on pyarrow."""
