"""Prepares JSON Schemas for llguidance, which holds llama.cpp's sampling to them.

A schema that it can't compile is only logged, and the model then writes what it likes.
"""

import re
from typing import Any

from ferrum.services.inference.engine import Schema

_OPTIONS = {
    # Small models fill their whole reply with white space if they may. This is the layout of
    # json.dumps, so a call that comes back in the conversation is found in the cache.
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    # Skip the keywords that it lacks, rather than the whole schema.
    "lenient": True,
    "coerce_one_of": True,
}
_BEYOND_AN_AUTOMATON = re.compile(r"\(\?<?[=!]|\\[1-9bBk]")


def for_sampling(schema: Schema) -> Schema:
    """It may allow more than the schema does, so the output has yet to be checked."""
    return {**_without_hard_patterns(dict(schema)), "x-guidance": _OPTIONS}


def _without_hard_patterns(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_hard_patterns(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _without_hard_patterns(item)
        for key, item in value.items()
        if not (key == "pattern" and isinstance(item, str) and _BEYOND_AN_AUTOMATON.search(item))
    }
