"""The git tools, confined to a workspace."""
