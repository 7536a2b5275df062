"""From YAML and overrides to checked settings. Nothing here imports TensorFlow."""
