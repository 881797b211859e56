"""Agents that are programs of their own, run headless in the sandbox."""
