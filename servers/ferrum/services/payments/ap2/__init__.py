"""The protocol itself. Nothing here has state, or reads a clock or a file."""
