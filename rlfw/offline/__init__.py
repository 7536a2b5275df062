"""Reads users' tables, and encodes their columns. Nothing here imports TensorFlow."""
