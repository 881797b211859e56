"""Verifies any change by anyone: base and change are run, compared, and read."""
