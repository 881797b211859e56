"""`ferrum verify`."""
