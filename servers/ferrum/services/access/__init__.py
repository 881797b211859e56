"""The access server: bearer tokens."""
