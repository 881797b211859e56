"""Search over passages by words and by meaning. SQL is the truth, and indexes follow it."""

from ferrum.engines.retrieval.corpus import Corpus
from ferrum.engines.retrieval.passages import Found, Hit, Passage, Prepared
from ferrum.engines.retrieval.tables import create_passages

__all__ = ["Corpus", "Found", "Hit", "Passage", "Prepared", "create_passages"]
