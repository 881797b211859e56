"""`ferrum payments`."""
