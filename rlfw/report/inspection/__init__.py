"""Shows what `rlfw inspect` found: as text, as JSON, or as a page."""
