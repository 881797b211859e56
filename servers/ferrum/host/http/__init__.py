"""The HTTP door: MCP, REST, health and metrics in one Starlette app."""
