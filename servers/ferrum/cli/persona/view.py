"""How `ferrum persona` shows things. Agents' words can neither hide nor pass for Ferrum's own."""

import re
import shlex

import click

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.cli.common.formats import when

# Python calls these printable, but they show as nothing: fillers and variation selectors.
_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_AUTHORS = {
    pb.AUTHOR_PERSON: "a person",
    pb.AUTHOR_AGENT: "an agent",
    pb.AUTHOR_MODEL: "Ferrum, with a model",
    pb.AUTHOR_TEMPLATE: "Ferrum, without a model",
    pb.AUTHOR_BUNDLED: "Ferrum, as it came",
}


def plain(text: str) -> str:
    """One line, with every character that would act on the terminal or not show spelled out."""
    return "".join(
        c if c == "\t" or (c.isprintable() and not _INVISIBLE.match(c)) else ascii(c)[1:-1]
        for c in text
    )


def quoted(text: str) -> str:
    return "\n".join(f"  | {plain(line)}" for line in text.split("\n"))


def diff(text: str) -> str:
    lines = [click.style(plain(line), fg=_COLOURS.get(line[:1])) for line in text.split("\n")]
    return "\n".join(f"  | {line}" for line in lines) if text else "  Nothing differs."


def title(asset: pb.Asset) -> str:
    kind = pb.Kind.Name(asset.kind).removeprefix("KIND_").lower()
    place = "" if asset.namespace == "default" else f" in {shlex.quote(asset.namespace)}"
    return plain(f"{kind} {shlex.quote(asset.name)}{place}, version {asset.version.number}")


def standing(asset: pb.Asset) -> str:
    return f"The {title(asset)}, is {_state(asset.version, asset.in_force)}."


def entry(asset: pb.Asset) -> str:
    version = asset.version
    lines = [click.style(title(asset), bold=True), f"  {_source(version.source)}"]
    if version.description:
        lines.append(f"  Description: {plain(version.description)}")
    if asset.HasField("skill"):
        lines.append(f"  This version: {tally(version.tally)}")
        lines.append(f"  All versions: {tally(asset.skill.total)}")
        lines.append(f"  {thresholds(asset.skill)}")
    return "\n".join([*lines, quoted(version.text)])


def history(found: pb.GetAssetResponse) -> str:
    lines = ["Versions:"]
    for version in found.history:
        state = _state(version, found.asset.in_force)
        lines.append(
            f"  {version.number}  {version.digest[:12]}  {state}. {_source(version.source)}"
        )
        if version.HasField("approval"):
            decision = version.approval
            why = f": {decision.reason}" if decision.reason else ""
            lines.append(f"     Decided by {decision.decided_by}, {when(decision.decided_at)}{why}")
    return "\n".join(map(plain, lines))


def proposal(proposed: pb.Proposal) -> str:
    asset, version = proposed.asset, proposed.asset.version
    lines = [click.style(f"{version.digest[:12]}  {title(asset)}", bold=True)]
    lines.append(f"  {_source(version.source)}")
    if version.reason:
        lines.append(f"  Reason: {plain(version.reason)}")
    if version.based_on != asset.in_force:
        lines.append(
            f"  Version {asset.in_force} came into force since, and this would replace it."
        )
    return "\n".join([*lines, diff(proposed.diff)])


def interaction(logged: pb.Interaction) -> str:
    return f"{click.style(logged.id, bold=True)}  {_source(logged.source)}\n{quoted(logged.text)}"


def feedback(report: pb.Feedback) -> str:
    outcome = "succeeded" if report.success else "failed"
    heading = f"Version {report.version} {outcome}. {_source(report.source)}"
    return f"{heading}\n{quoted(report.comment)}" if report.comment else heading


def tally(counts: pb.Tally) -> str:
    used = f", last used {when(counts.last_used_at)}" if counts.HasField("last_used_at") else ""
    return f"calls {counts.calls}, successes {counts.successes}, failures {counts.failures}{used}"


def thresholds(skill: pb.Skill) -> str:
    return (
        f"A revision is drafted when over {skill.failure_threshold * 100:g}% "
        f"of {skill.min_attempts} or more attempts fail."
    )


def remains(erased: bool) -> str:
    return "" if erased else " The database may keep a copy on disk for a while."


def _state(version: pb.Version, in_force: int) -> str:
    if version.number == in_force:
        return "in force"
    if version.state == pb.STATE_APPROVED:
        return "approved, but no longer in force"
    return "pending" if version.state == pb.STATE_PENDING else "rejected"


def _source(source: pb.Source) -> str:
    said = f"; said by: {source.said_by}" if source.said_by else ""
    author = _AUTHORS[source.author]
    return plain(f"From {author} ({source.principal}), {when(source.created_at)}{said}")
