"""Decision logs: their days, duplicate rows, late rewards and arms."""
