"""The console in Chromium."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.console.furnishing import crawl, furnish
from tests.services.team.support import FIXED, GOAL, plan

pytestmark = pytest.mark.long

MARK = ' <i id="planted">"&amp;</i>'


async def test_an_issue_is_submitted_watched_read_approved_and_merged(page, workers, workspace):
    may_plan = asyncio.Event()

    async def planned(request):
        await may_plan.wait()
        return plan("fix")

    workers.replies["plan_request"] = planned
    await page.get_by_role("link", name="Submit an issue").click()
    await page.get_by_label("What is to be done").fill(GOAL)
    await page.get_by_label("Agent").select_option("workers")
    await page.get_by_label("Budget").fill("plenty")
    await page.get_by_role("button", name="Submit").click()
    await expect(page.get_by_role("alert")).to_contain_text("plenty")
    await page.get_by_label("Budget").fill("$2")
    await page.keyboard.press("Enter")
    await expect(page.locator(".facts")).to_contain_text("planning")
    await page.evaluate("window.neverReloaded = true")
    may_plan.set()
    await expect(page.locator(".facts")).to_contain_text("awaiting approval")
    assert await page.evaluate("window.neverReloaded")

    await page.get_by_role("link", name="Decide on the merge").click()
    await expect(page.locator(".diff .added")).to_have_text("+    return a + b")
    await expect(page.locator("main")).to_contain_text("red → green tests/test_calc.py::test_add")
    await page.get_by_role("button", name="Approve and merge").click()
    await expect(page.locator(".notice.good")).to_contain_text("Merged into main")
    assert (workspace / "calc.py").read_text() == FIXED
    await page.get_by_role("link", name="Tests after").first.click()
    await page.get_by_role("button", name="Replay it").click()
    await expect(page.get_by_role("status")).to_contain_text("The replay matches")


async def test_markup_stays_text_and_every_page_fits_a_phone(page, operator, workers, settings):
    await furnish(operator, workers, settings, MARK)
    await page.set_viewport_size({"width": 375, "height": 700})
    marked = set()
    async for path in crawl(page):
        assert not await page.locator("#planted").count(), path
        assert await page.evaluate("document.documentElement.scrollWidth") <= 375, path
        if MARK in await page.text_content("main"):
            marked.add(path.partition("?")[0].removeprefix("/console").strip("/").partition("/")[0])
    sections = {"approvals", "workflows", "runs", "episodes", "search", "prompts", "evals", "usage"}
    assert marked >= {"", *sections}
