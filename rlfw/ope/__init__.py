"""Off-policy evaluation: estimates of what a policy would have earned, from logs."""
