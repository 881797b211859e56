"""`ferrum doctor`."""

import os
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from functools import wraps
from typing import Any

import click

from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import harmless
from ferrum.cli.common.progress import ProgressLine
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.doctor.checks import CHECKS
from ferrum.cli.doctor.checks.finding import Finding
from ferrum.client import FerrumError
from ferrum.core.failures import explain
from ferrum.core.settings import Settings

_COLOURS = {"ok": "green", "note": "blue", "warning": "yellow", "failed": "red"}


def _settings_first(run: Callable[..., None]) -> Callable[..., None]:
    """Wrong settings are a wrong call to other commands, and a finding to this one."""

    @wraps(run)
    def checked(**arguments: Any) -> None:
        try:
            Settings.load(os.environ)
        except FerrumError as error:
            finding = Finding("failed", str(error), "Mend that, and run `ferrum doctor` again.")
            if not arguments["as_json"]:
                _show("settings", finding)
            sys.exit(_conclude([("settings", finding)], arguments["as_json"]))
        run(**arguments)

    return checked


@click.command("doctor")
@click.argument(
    "checks", nargs=-1, metavar="[CHECK]...", type=click.Choice(list(CHECKS), case_sensitive=False)
)
@json_option
@_settings_first
@with_session
async def command(session: Session, checks: tuple[str, ...], as_json: bool) -> int:
    """Try everything that Ferrum needs, and say how to mend what fails. Exits 1 if anything does.

    It starts each connected client's server as that client would, and downloads nothing.
    """
    findings = []
    for name in checks or CHECKS:
        with ProgressLine(f"checking {name}"):
            found = [finding async for finding in _findings(name, session)]
        for finding in found:
            findings.append((name, finding))
            if not as_json:
                _show(name, finding)
    return _conclude(findings, as_json)


async def _findings(name: str, session: Session) -> AsyncIterator[Finding]:
    try:
        async for finding in CHECKS[name](session):
            yield finding
    except Exception as error:
        # The other checks go on. Ferrum's errors name their own remedy.
        yield Finding("failed", str(explain(error)))


def _show(name: str, finding: Finding) -> None:
    status = click.style(f"{finding.status:8}", fg=_COLOURS[finding.status])
    click.echo(f"{status}{name:12}{harmless(finding.detail)}")
    if finding.remedy:
        click.echo(f"{'':20}{harmless(finding.remedy)}")


def _conclude(findings: list[tuple[str, Finding]], as_json: bool) -> int:
    failed = dict.fromkeys(name for name, finding in findings if finding.status == "failed")
    if as_json:
        print_json({"ok": not failed, "checks": [{"name": n, **asdict(f)} for n, f in findings]})
    else:
        click.echo(f"\nFailed: {', '.join(failed)}." if failed else "\nNothing failed.")
    return 1 if failed else 0
