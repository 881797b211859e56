"""A durable queue of fetches and commands."""
