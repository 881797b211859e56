"""The task graph: a property graph, a query language over it, and plans kept in it."""
