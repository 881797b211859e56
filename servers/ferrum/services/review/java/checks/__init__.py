"""The rules that one file's syntax decides."""

from collections.abc import Callable, Iterator

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.java.checks import (
    comparisons,
    control,
    misuse,
    nulls,
    resources,
    secrets,
    size,
    threads,
    unused,
)
from ferrum.services.review.java.unit import Unit

CHECKS: tuple[Callable[[Unit], Iterator[Hit]], ...] = (
    *secrets.CHECKS,
    *comparisons.CHECKS,
    *control.CHECKS,
    *misuse.CHECKS,
    *nulls.CHECKS,
    *resources.CHECKS,
    *threads.CHECKS,
    *size.CHECKS,
    *unused.CHECKS,
)
