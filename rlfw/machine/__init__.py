"""The machine that a run is on: its devices, its memory and what is installed."""
