"""The examples in the manual, for tests that run them as they are written."""

import re
from contextlib import contextmanager

from tests.anthropic_mock import AnthropicMock
from tests.services.agent import samples
from tests.support import PROJECT, make_repository

DEFAULT_GRPC = "127.0.0.1:7431"


def examples(page, heading, language):
    """The code blocks under a heading of the second level."""
    text = (PROJECT / "docs" / page).read_text()
    (section,) = re.findall(rf"^## {heading}\n(.*?)(?=^## |\Z)", text, re.M | re.S)
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.M | re.S)


@contextmanager
def example_project(workspace, environ):
    """Puts a README and a task in `workspace`, and gives variables for a model that can do it."""
    make_repository(workspace, samples.PROJECT | {"README.md": "A calculator\n"})
    with AnthropicMock(lambda _: f"```\n{samples.FIX}\n```") as api:
        hosted = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": api.url}
        yield environ | hosted | {"FERRUM_MODEL": "claude-sonnet-4-6"}
