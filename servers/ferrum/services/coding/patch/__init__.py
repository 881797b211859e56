"""Patches, as git and as models write them."""
