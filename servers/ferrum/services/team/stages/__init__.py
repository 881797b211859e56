"""The work of each state. Any of it may be cut short and run again."""
