"""Whether anything helped, and what it cost."""

import asyncio

from ferrum.api.evals.v1.evals_pb2 import Selection
from ferrum.console.pages.overview import days_ago
from ferrum.console.visit import Page, Visit, or_error

_EXPERIMENTS, _DAYS, _MAX_DAYS = 5, 30, 366


async def evals(visit: Visit) -> Page:
    ferrum = visit.ferrum
    if not ferrum.context.roots:
        return Page("evals.html", {"slope": None})
    performance = await ferrum.evals.query_performance(only=Selection(probe=False), limit=1)
    page = await ferrum.experiments.list_experiments(limit=_EXPERIMENTS, page_token=visit["page"])
    shown = [
        (await ferrum.experiments.get_experiment(id=one.id)).experiment for one in page.experiments
    ]
    values = {"slope": performance.reward_slope, "experiments": shown, "next": page.next_page_token}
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
