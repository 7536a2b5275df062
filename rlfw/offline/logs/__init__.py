"""From the files that a team logs to days of rows, each once and with its final reward."""
