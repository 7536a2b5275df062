"""Recorded episodes, as Minari data sets: writing them, and replaying them as an env."""
