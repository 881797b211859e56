"""Follows data through a project, by running its methods on what is known of their values."""
