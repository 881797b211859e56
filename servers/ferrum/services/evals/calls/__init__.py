"""Scores and checks of tool calls. They need no server, so the pytest plugin uses them too."""
