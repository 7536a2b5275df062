"""Agents, with their networks and optimizers."""
