"""`ferrum kb`."""
