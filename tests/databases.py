"""For a module whose tests run on both databases."""

import pytest

on_sqlite_only = pytest.mark.parametrize("stored_settings", ["sqlite"], indirect=True)
"""For a test whose statements the module's other tests already put to PostgreSQL."""

long_on_postgres = pytest.mark.parametrize(
    "stored_settings", ["sqlite", pytest.param("postgres", marks=pytest.mark.long)], indirect=True
)
"""For a test that runs on both only with `scripts/test --all`."""
