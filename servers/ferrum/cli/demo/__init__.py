"""`ferrum demo`."""
