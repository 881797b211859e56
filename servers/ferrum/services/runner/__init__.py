"""Commands run in a sandbox, on a private view of the workspace."""
