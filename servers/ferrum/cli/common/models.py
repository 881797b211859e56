"""Models and agents, as they are typed."""

from pathlib import Path

BUILT_IN = ("", "builtin", "loop", "steps")
"""The names of the agent whose model is one of Ferrum's."""


def model_name(name: str) -> str:
    """The daemon has another working folder, so a local model goes by its absolute path."""
    path = Path(name).expanduser()
    return str(path.resolve()) if name and path.exists() else name
