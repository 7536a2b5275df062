"""Batched environments. Nothing here imports TensorFlow."""
