"""From a line of values to a folder of finished jobs: planning, launching and watching."""
