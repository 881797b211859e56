"""BM25 over one scope, in memory: on disk, tantivy would keep the words of what was forgotten."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import tantivy
from tantivy import Occur, Query

from ferrum.engines.retrieval.dates import terms_of_day

_WRITER_BYTES = 30_000_000
# Past this many, a filter is cheaper to apply to the results than to the query.
_MAX_FILTER_TERMS = 2000
_MAX_NAMING = 20


@dataclass(frozen=True)
class Terms:
    words: Sequence[str]
    dates: Sequence[str]
    names: Sequence[str]
    """Those of the words that are identifiers or hashes."""


@dataclass(frozen=True)
class Entry:
    """Its texts are terms, with spaces between them."""

    id: int
    text: str
    window: str
    """Its neighbours' text and its own."""
    day: int | None


class LexicalIndex:
    def __init__(self) -> None:
        builder = tantivy.SchemaBuilder()
        builder.add_integer_field("id", indexed=True, fast=True)  # unsigned ones can't be deleted
        for name in ("text", "window"):
            builder.add_text_field(name, tokenizer_name="whitespace", index_option="freq")
        builder.add_text_field("day", tokenizer_name="whitespace", index_option="basic")
        self._schema = builder.build()
        self._index = tantivy.Index(self._schema)
        self._index.config_reader(reload_policy="manual")
        self._writer: tantivy.IndexWriter | None = None
        self._searcher = self._index.searcher()

    def add(self, entry: Entry) -> None:
        document = tantivy.Document()
        document.add_integer("id", entry.id)
        document.add_text("text", entry.text)
        if entry.window:
            document.add_text("window", entry.window)
        if entry.day:
            document.add_text("day", terms_of_day(entry.day))
        self._writing().add_document(document)

    def remove(self, id: int) -> None:
        self._writing().delete_documents_by_term("id", id)

    def commit(self) -> None:
        """A writer holds threads and memory, so none is kept between changes."""
        if self._writer:
            writer, self._writer = self._writer, None
            writer.commit()
            writer.wait_merging_threads()
            self._index.reload()
            self._searcher = self._index.searcher()

    def search(
        self, field: str, terms: Terms, limit: int, among: Collection[int] | None
    ) -> dict[int, float]:
        """The best by the field `text` or `window`, and by their day."""
        clauses = [self._term(field, word) for word in terms.words]
        clauses += [self._term("day", day, "basic") for day in terms.dates]
        query = _any(clauses)
        if among is None:
            return self._top(query, limit)
        if len(among) <= _MAX_FILTER_TERMS:
            return self._top(self._only(query, among), limit)
        fetched = limit
        while True:
            top = self._top(query, fetched := fetched * 4)
            kept = [(id, score) for id, score in top.items() if id in among]
            if len(kept) >= limit or len(top) < fetched:
                return dict(kept[:limit])

    def naming(self, names: Iterable[str], among: Collection[int] | None) -> dict[int, float]:
        """The passages that hold those of the names that few do, by how many."""
        rare = [name for name in names if 0 < self._searcher.doc_freq("text", name) <= _MAX_NAMING]
        query = _any(Query.const_score_query(self._term("text", name), 1) for name in rare)
        found = self._top(query, _MAX_NAMING * len(rare)) if rare else {}
        return {id: count for id, count in found.items() if among is None or id in among}

    def coverage(self, words: Iterable[str], ids: Collection[int]) -> dict[int, float]:
        """For each passage, the share of the words' rarity that its own text has."""
        weights = {word: self._rarity(word) for word in words}
        if not (weights and ids):
            return {}
        total = sum(weights.values())
        parts = [
            Query.const_score_query(self._term("text", w), weights[w] / total) for w in weights
        ]
        return self._top(self._only(_any(parts), ids), len(ids))

    def _rarity(self, word: str) -> float:
        having = self._searcher.doc_freq("text", word)
        return math.log(1 + (max(self._searcher.num_docs - having, 0) + 0.5) / (having + 0.5))

    def _term(self, field: str, term: str, option: str = "freq") -> Query:
        return Query.term_query(self._schema, field, term, option)

    def _only(self, query: Query, ids: Collection[int]) -> Query:
        chosen = Query.const_score_query(Query.term_set_query(self._schema, "id", list(ids)), 0)
        return Query.boolean_query([(Occur.Must, query), (Occur.Must, chosen)])

    def _top(self, query: Query, limit: int) -> dict[int, float]:
        hits = self._searcher.search(query, limit, count=False).hits
        ids: list[Any] = self._searcher.fast_field_values("id", [address for _, address in hits])
        return {id: score for id, (score, _) in zip(ids, hits, strict=True)}

    def _writing(self) -> tantivy.IndexWriter:
        if self._writer is None:
            self._writer = self._index.writer(_WRITER_BYTES, num_threads=1)
        return self._writer


def _any(clauses: Iterable[Query]) -> Query:
    return Query.boolean_query([(Occur.Should, clause) for clause in clauses])
