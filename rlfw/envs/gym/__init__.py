"""Any Gymnasium env with discrete actions."""
