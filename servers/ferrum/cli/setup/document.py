"""A settings file as data, in either format, edited with the fewest changes to its text."""

from pathlib import Path
from typing import Any, Protocol

from ferrum.cli.setup import jsonc, toml
from ferrum.cli.setup.files import TextFile
from ferrum.client.errors import InvalidArgumentError, LimitExceededError, PreconditionError

Keys = tuple[str, ...]


class _Format(Protocol):
    NAME: str

    def loads(self, text: str) -> Any: ...
    def put(self, text: str, keys: Keys, value: object) -> str: ...
    def remove(self, text: str, keys: Keys) -> str: ...


class Document:
    """Raises InvalidArgumentError, which names the line, if the file doesn't parse."""

    def __init__(self, path: Path, *, is_toml: bool = False) -> None:
        self.file = TextFile.read(path)
        self._format: _Format = toml if is_toml else jsonc
        self.data = self._parse(self.file.text)

    def text_for(self, wanted: dict[str, Any]) -> str:
        """The file's text, changed only where its data differs from `wanted`."""
        text = self._revise(self.file.text, (), self.data, wanted)
        try:
            faithful = _same(self._format.loads(text), wanted)
        except ValueError:
            faithful = False
        if not faithful:
            raise PreconditionError(
                f"{self.file.path} is laid out in a way that Ferrum can't edit safely; "
                "make the change by hand"
            )
        return text

    def _parse(self, text: str) -> dict[str, Any]:
        path = self.file.path
        try:
            data = self._format.loads(text)
        except RecursionError:
            raise LimitExceededError(f"{path} is nested too deeply") from None
        except ValueError as error:
            raise InvalidArgumentError(
                f"{path} is not valid {self._format.NAME}: {error}; mend it and try again"
            ) from None
        if not isinstance(data, dict):
            raise InvalidArgumentError(f"{path} must hold a JSON object, such as {{}}")
        return data

    def _revise(self, text: str, keys: Keys, old: dict[str, Any], new: dict[str, Any]) -> str:
        for key, value in new.items():
            if key in old and (old[key] is value or old[key] == value):
                continue
            if isinstance(value, dict) and isinstance(old.get(key), dict):
                text = self._revise(text, (*keys, key), old[key], value)
            else:
                text = self._format.put(text, (*keys, key), value)
        for key in [key for key in old if key not in new]:
            text = self._format.remove(text, (*keys, key))
        return text


def _same(one: object, other: object) -> bool:
    """Equality, under which NaN is itself and a TOML table that is empty needn't be written."""
    if one == other:
        return True
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_same(one.get(key, {}), other.get(key, {})) for key in one | other)
    return repr(one) == repr(other)
