"""Compares runs: `comparison.compare` makes a report, for `text.text` and `output.save`."""
