"""The query language: a subset of the openCypher syntax, compiled to chains of generators."""

from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.prepared import Query, Result, prepare
from ferrum.services.graph.query.values import plain

__all__ = ["Query", "QueryError", "Reason", "Result", "plain", "prepare"]
