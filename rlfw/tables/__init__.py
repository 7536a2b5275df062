"""Reads, writes and encodes users' tables, on pyarrow.

`Table` is the way in. A format's reader implements `Source`, and `table._open` picks it.
"""
