"""A verification, for people and for GitHub."""

import click

from ferrum.api.agent.v1 import verify_pb2 as pb

_LOOKS = {
    pb.SEVERITY_REFUSED: ("refused", "red", "error"),
    pb.SEVERITY_SUSPECT: ("suspect", "yellow", "warning"),
    pb.SEVERITY_NOTE: ("note", None, "notice"),
}
_COLOURS = {pb.VERDICT_VERIFIED: "green", pb.VERDICT_SUSPECT: "yellow"}
_IN_MESSAGE = str.maketrans({"%": "%25"})
_IN_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def text(result: pb.VerifyChangeResponse) -> str:
    lines = []
    for finding in result.findings:
        word, colour, _ = _LOOKS[finding.severity]
        place = f" ({finding.path}:{finding.line})" if finding.line else ""
        lines.append(f"{click.style(f'{word:<8}', fg=colour)}{_plain(finding.message + place)}")
    return "\n".join([*lines, *[""] * bool(lines), _verdict(result)])


def annotations(result: pb.VerifyChangeResponse) -> str:
    lines = []
    for finding in result.findings:
        place = {"title": f"ferrum: {finding.kind}", "file": finding.path, "line": finding.line}
        properties = ",".join(
            f"{name}={_plain(str(value)).translate(_IN_PROPERTY)}"
            for name, value in place.items()
            if value
        )
        message = _plain(finding.message).translate(_IN_MESSAGE)
        lines.append(f"::{_LOOKS[finding.severity][2]} {properties}::{message}")
    # The runner also obeys its older commands, wherever in a line they stand.
    return "\n".join([*lines, _verdict(result)]).replace("##[", "## [")


def _verdict(result: pb.VerifyChangeResponse) -> str:
    word = pb.Verdict.Name(result.verdict).removeprefix("VERDICT_").lower()
    styled = click.style(word, fg=_COLOURS.get(result.verdict, "red"), bold=True)
    return f"{styled} against {result.base_commit[:10]}: {_plain(result.summary)}"


def _plain(words: str) -> str:
    """Tests' names and messages are the change's own text, and may hold line ends or escapes."""
    return "".join(character if character.isprintable() else " " for character in words)
