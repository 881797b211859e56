"""What a model may see: the project's source files, with their secrets masked."""

from collections.abc import Iterable
from itertools import islice

from ferrum.services.review.engine.findings import Place
from ferrum.services.review.engine.listing import Listing, Listings
from ferrum.services.review.engine.project import Project
from ferrum.services.review.languages import LANGUAGES, language_of
from ferrum.services.review.scope import Scope

Line = tuple[str, int]

_LINES, _MATCHES, _MAX_SEARCHED = 40, 10, 30


class Reader:
    def __init__(self, scope: Scope, secrets: Iterable[Place]) -> None:
        self._paths, secrets = scope.paths, list(secrets)
        self._listings = {
            language.suffixes: Listings(Project(scope.top, scope.paths, language), secrets)
            for language in LANGUAGES
        }

    def resolve(self, name: str) -> str | None:
        """A model may give only the end of a path."""
        found = [path for path in self._paths if f"/{path}".endswith(f"/{name}")]
        return name if name in found else found[0] if len(found) == 1 else None

    def code(self, line: Line) -> str:
        return self._listing(line[0]).line(line[1])

    def around(self, path: str, number: int, count: int = _LINES) -> list[Line]:
        first = max(1, number - count // 2)
        return [(path, n) for n in range(first, min(first + count, len(self._listing(path)) + 1))]

    def search(self, words: str) -> list[Line]:
        """In the masked text, so that a secret can't be guessed letter by letter."""
        likely = (p for p in self._paths if words.encode() in self._of(p).project.read(p))
        found = (
            (path, number)
            for path in islice(likely, _MAX_SEARCHED)
            for number in self._listing(path).search(words)
            if words in self.code((path, number))
        )
        return list(islice(found, _MATCHES))

    def _of(self, path: str) -> Listings:
        language = language_of(path)
        assert language
        return self._listings[language.suffixes]

    def _listing(self, path: str) -> Listing:
        return self._of(path).of(path)
