"""Sweeps: planning many jobs from overrides, launching them, and showing their progress."""
