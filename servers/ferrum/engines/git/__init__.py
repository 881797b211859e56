"""Runs git outside the sandbox without running anything that a repository names."""

from ferrum.engines.git.repository import Git

__all__ = ["Git"]
