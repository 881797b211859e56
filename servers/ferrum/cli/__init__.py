"""The `ferrum` command."""
