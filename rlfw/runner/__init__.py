"""The training loop, evaluation and devices."""
