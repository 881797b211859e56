"""A verification, for people and for GitHub."""

import click

from ferrum.api.agent.v1 import verify_pb2 as pb
from ferrum.cli.common.annotations import annotation, disarmed, plain

_LOOKS = {
    pb.SEVERITY_REFUSED: ("refused", "red", "error"),
    pb.SEVERITY_SUSPECT: ("suspect", "yellow", "warning"),
    pb.SEVERITY_NOTE: ("note", None, "notice"),
}
_COLOURS = {pb.VERDICT_VERIFIED: "green", pb.VERDICT_SUSPECT: "yellow"}


def text(result: pb.VerifyChangeResponse) -> str:
    lines = []
    for finding in result.findings:
        word, colour, _ = _LOOKS[finding.severity]
        place = f" ({finding.path}:{finding.line})" if finding.line else ""
        lines.append(f"{click.style(f'{word:<8}', fg=colour)}{plain(finding.message + place)}")
    return "\n".join([*lines, "", _verdict(result)]) if lines else _verdict(result)


def annotations(result: pb.VerifyChangeResponse) -> str:
    lines = [
        annotation(_LOOKS[one.severity][2], one.kind, one.path, one.line, one.message)
        for one in result.findings
    ]
    return "\n".join([*lines, disarmed(_verdict(result))])


def _verdict(result: pb.VerifyChangeResponse) -> str:
    word = pb.Verdict.Name(result.verdict).removeprefix("VERDICT_").lower()
    styled = click.style(word, fg=_COLOURS.get(result.verdict, "red"), bold=True)
    return f"{styled} against {result.base_commit[:10]}: {plain(result.summary)}"
