"""Rules as they are written down: a TOML file for each category, and a table for each rule."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from enum import IntEnum
from importlib import resources

from ferrum.client.errors import InvalidArgumentError

CATEGORIES = ("security", "bug", "smell")


class Severity(IntEnum):
    """Numbered as in the proto."""

    INFO = 1
    LOW = 2
    MEDIUM = 3
    HIGH = 4
    CRITICAL = 5


@dataclass(frozen=True, kw_only=True)
class Rule:
    id: str
    category: str
    severity: Severity
    title: str
    cwe: int
    explanation: str
    fix: str
    fires: str
    quiet: str
    also_called: str = ""
    """The name under which the language's own compiler suppresses it."""

    @property
    def names(self) -> set[str]:
        return {self.id, self.category, self.also_called}


def load_rules(package: str) -> dict[str, Rule]:
    rules = {}
    for category in CATEGORIES:
        file = resources.files(package).joinpath("rules", f"{category}.toml")
        for id, fields in tomllib.loads(file.read_text("utf-8")).items():
            fields["severity"] = Severity[fields["severity"].upper()]
            rules[id] = Rule(id=id, category=category, **fields)
    return rules


def named(rules: Mapping[str, Rule], names: Iterable[str], field: str) -> set[str]:
    """The ids that some ids and categories stand for."""
    ids = set()
    for name in (part.strip().lower() for one in names for part in one.split(",")):
        if not (found := {id for id, rule in rules.items() if name in (id, rule.category)}):
            near = get_close_matches(name, [*rules, *CATEGORIES], n=1)
            hint = f"did you mean {near[0]}?" if near else "`ferrum review --rules` lists them"
            raise InvalidArgumentError(
                f"there is no rule or category {name!r}; {hint}", field=field
            )
        ids |= found
    return ids
