"""The gateway itself. It knows HTTP, and nothing of models, MCP or the other servers."""
