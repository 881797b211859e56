"""The library on the terminal."""

import textwrap
from collections.abc import Iterable, Iterator

from ferrum.api.knowledge.v1 import knowledge_pb2 as pb
from ferrum.cli.common.formats import count


def report(done: pb.Report) -> Iterator[str]:
    yield from (f"{problem.path}: {problem.cause}" for problem in done.problems)
    if more := done.failed - len(done.problems):
        yield f"... and {more} more; see `ferrum kb list`"
    outcomes = ("added", "updated", "unchanged", "removed", "skipped", "failed")
    counts = [f"{number} {name}" for name in outcomes if (number := getattr(done, name))]
    yield f"Files: {', '.join(counts) or 'none'}."


def passages(results: Iterable[pb.Passage]) -> Iterator[str]:
    for passage in results:
        yield _cited(passage)
        yield textwrap.indent(passage.text, "    ") + "\n"


def answer(given: pb.Answer) -> Iterator[str]:
    yield given.text + ("\n" if given.citations else "")
    for number, passage in enumerate(given.citations, start=1):
        yield f"[{number}] {_cited(passage)}"
    if given.unsupported:
        yield "\nLeft out, since no passage bears it out:"
        yield from (f"    {sentence}" for sentence in given.unsupported)


def listing(listed: pb.ListDocumentsResponse) -> Iterator[str]:
    libraries = {one.library for one in listed.folders} | {one.library for one in listed.documents}
    if not libraries:
        yield "There are no documents; add some with `ferrum kb add PATH`."
    for library in sorted(libraries):
        documents = [document for document in listed.documents if document.library == library]
        yield f"{library}: {count(len(documents), 'document')}"
        yield from (f"  {one.path}  (folder)" for one in listed.folders if one.library == library)
        for one in sorted(documents, key=lambda document: document.path):
            yield f"  {one.path}  ({one.problem or count(one.passages, 'passage')})"


def _cited(passage: pb.Passage) -> str:
    return f"{passage.source}  {passage.heading}".rstrip()
