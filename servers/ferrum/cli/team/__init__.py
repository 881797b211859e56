"""`ferrum team`."""
