"""From a config to a finished run or sweep."""
