"""JavaScript, TypeScript and Go, read by patterns and brackets: less exactly than Python is."""

from collections.abc import Iterator

from ferrum.services.agent.verify.change import Change
from ferrum.services.agent.verify.findings import Finding
from ferrum.services.agent.verify.other_languages import special_cases, tricks
from ferrum.services.agent.verify.other_languages.checks import count_firm, specimen
from ferrum.services.agent.verify.other_languages.code import definitions

__all__ = ["count_firm", "definitions", "find", "specimen"]


def find(change: Change) -> Iterator[Finding]:
    yield from tricks.find(change)
    yield from special_cases.find(change)
