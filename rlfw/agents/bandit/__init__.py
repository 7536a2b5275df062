"""Contextual bandit agents."""
