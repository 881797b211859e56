"""Lines that make annotations in GitHub Actions."""

_IN_MESSAGE = str.maketrans({"%": "%25"})
_IN_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def annotation(level: str, kind: str, path: str, line: int, message: str) -> str:
    place = {"title": f"ferrum: {kind}", "file": path, "line": line}
    properties = ",".join(
        f"{name}={plain(str(value)).translate(_IN_PROPERTY)}"
        for name, value in place.items()
        if value
    )
    return disarmed(f"::{level} {properties}::{plain(message).translate(_IN_MESSAGE)}")


def disarmed(lines: str) -> str:
    """The runner also obeys its older commands, wherever in a line they stand."""
    return lines.replace("##[", "## [")


def plain(words: str) -> str:
    """Names and messages from a repository may hold line ends or escapes."""
    return "".join(character if character.isprintable() else " " for character in words)
