"""The model folder of `rlfw daily`: training from logs, acting, estimates and versions."""
