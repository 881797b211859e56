"""Which earlier goals are like a new one, by the words that they share."""

from functools import cache

from sqlalchemy import Connection, bindparam, text

from ferrum.services.graph.plans.tables import insertion

# Nearly every goal has one of these, so they alone make two alike only if neither has another.
_WEAK_WORDS = """
add build change create do fix get implement improve let make need new plan please remove set ship
support update use want work write
"""
_WEAK = 0.1
_LEAST_OVERLAP = 0.3
"""Of the shorter goal's weight."""

_ADD = text(insertion("plan_terms", "graph", "term", "plan_id", "weight", "goal_weight"))
_ALIKE = text(
    """
    SELECT plan_id, shared * shared / (goal_weight * :weight) AS squared_cosine
    FROM (
        SELECT plan_id, goal_weight, sum(weight) AS shared FROM plan_terms
        WHERE graph = :graph AND term IN :terms GROUP BY plan_id, goal_weight
    ) AS found JOIN plans ON id = plan_id
    WHERE shared >= 1 AND (shared >= :least * goal_weight OR shared >= :least * :weight)
        OR shared >= 0.99 * goal_weight AND shared >= 0.99 * :weight
    ORDER BY squared_cosine DESC, node DESC LIMIT :limit
    """
).bindparams(bindparam("terms", expanding=True))

Terms = dict[str, float]
"""A goal's stems, with their weights."""


def terms_of(goal: str) -> Terms:
    # Loads tantivy, which a process that only claims or queries never needs.
    from ferrum.engines.retrieval.words import Queries

    return {term: _WEAK if term in _weak_terms() else 1.0 for term in Queries().terms(goal)}


def index(sql: Connection, graph: str, plan_id: str, terms: Terms) -> None:
    if terms:
        plan = {"graph": graph, "plan_id": plan_id, "goal_weight": sum(terms.values())}
        sql.execute(_ADD, [plan | {"term": term, "weight": terms[term]} for term in terms])


def alike(sql: Connection, graph: str, terms: Terms, limit: int) -> dict[str, float]:
    """Scores by plan id: the most alike first, and among equals the newest."""
    if not terms:
        return {}
    goal = {"graph": graph, "terms": list(terms), "weight": sum(terms.values())}
    rows = sql.execute(_ALIKE, goal | {"least": _LEAST_OVERLAP, "limit": limit})
    return {id: round(square**0.5, 3) for id, square in rows}


@cache
def _weak_terms() -> frozenset[str]:
    from ferrum.engines.retrieval.words import Queries

    return frozenset(Queries().terms(_WEAK_WORDS))
