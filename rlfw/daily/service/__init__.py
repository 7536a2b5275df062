"""`rlfw daily serve`: ranks actions and takes rewards over HTTP, and logs both for training."""
