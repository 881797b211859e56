"""The learning server: the traces of coding agents, as episodes."""
