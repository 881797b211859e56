"""Whether anything helped, and what it cost."""

import asyncio

from ferrum.api.evals.v1.evals_pb2 import Selection
from ferrum.console.pages.overview import days_ago
from ferrum.console.visit import Page, Visit, or_error

_EXPERIMENTS, _DAYS, _MAX_DAYS = 5, 30, 366


async def evals(visit: Visit) -> Page:
    ferrum, start = visit.ferrum, visit.number("from")
    if not ferrum.context.roots:
        return Page("evals.html", {"slope": None, "experiments": [], "next": 0})
    performance = await ferrum.evals.query_performance(only=Selection(probe=False), limit=1)
    listed = (await ferrum.experiments.list_experiments()).experiments
    end = start + _EXPERIMENTS
    shown = [
        (await ferrum.experiments.get_experiment(id=one.id)).experiment for one in listed[start:end]
    ]
    values = {
        "slope": performance.reward_slope,
        "experiments": shown,
        "next": end if listed[end:] else 0,
    }
    return Page("evals.html", values)


async def usage(visit: Visit) -> Page:
    metering = visit.everywhere.metering
    days = min(max(visit.number("days", _DAYS), 1), _MAX_DAYS)
    groups = ("model", "agent", "day")
    reports = await asyncio.gather(
        *(metering.report_usage(by=[by], since=days_ago(days - 1)) for by in groups)
    )
    values = {"days": days, "budgets": await or_error(metering.list_budgets())}
    return Page("usage.html", values | {"reports": dict(zip(groups, reports, strict=True))})
