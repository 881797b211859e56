"""`ferrum graph`."""
