"""A run's vital signs, and the warnings that they lead to."""
