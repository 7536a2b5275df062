"""The measurements behind docs/results.md. Run them with `make bench`."""
