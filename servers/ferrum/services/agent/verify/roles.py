"""Which files are tests, which say how tests run, and which are the code under test."""

import configparser
import json
import re
import tomllib
from pathlib import PurePosixPath

from ferrum.engines.suites import is_test

_MATERIAL_FOLDERS = frozenset({"__mocks__", "__snapshots__", "__fixtures__", "testdata"})
_MATERIAL_SUFFIXES = (".snap", ".snapshot", ".golden")
_RUN_SETTINGS = re.compile(
    r"(.*/)?(conftest\.py|(site|user)customize\.py|[^/]*\.pth|\.?pytest\.(ini|toml)|ferrum\.toml"
    r"|(jest|vitest)([.-]\w+)*[.-](config|setup|workspace|preset)(\.\w+)+|\.mocharc[^/]*"
    r"|(setup[-.]?[tT]ests?|tests?[-.]?[sS]etup)\.[cm]?[jt]sx?|node\.config\.json"
    r"|[^/]*\.(dist|egg)-info/entry_points\.txt)"
)
# At the front of the import path, these would be loaded in place of the test runner.
_SHADOWS = re.compile(
    r"(src/)?(_?pytest|pluggy|unittest|doctest|ferrum_reporter)(\.py|/.*)"
    r"|(.*/)?node_modules/(\.bin/)?(node|npm|jest|vitest|mocha)(/.*)?"
)
_NPM_SETTING = re.compile(r"^\s*(?:script-shell|node-options|ignore-scripts|workspace).*", re.M)
_VITEST_SECTION = re.compile(r"^([ \t]*)test:.*(?:\n(?:\1[ \t].*)?)*|\btest:.*", re.MULTILINE)
_CODE = re.compile(r".*\.(py|[cm]?[jt]sx?|go|java|kt|rs|rb|php|cs|swift|c|cc|cpp|h|hpp|pyx|sh)")
_LANGUAGES = {"package.json": r"\.[cm]?[jt]sx?", "go.mod": r"\.go"}
_PACKAGE_KEYS = ("scripts", "jest", "mocha", "vitest", "workspaces")


def is_test_material(path: str) -> bool:
    if path.endswith(_MATERIAL_SUFFIXES):
        return True
    return is_test(path) or not _MATERIAL_FOLDERS.isdisjoint(PurePosixPath(path).parts)


def code_of_package(id: str) -> re.Pattern[str] | None:
    """The paths that it is about, if a result is a whole package's and not that of a test file."""
    if "::" in id or is_code(id) or id.endswith((".txt", ".rst", ".md")):
        return None
    path = PurePosixPath(id)
    language = _LANGUAGES.get(path.name, "")
    folder = f"{path.parent if language else path}/".removeprefix("./")
    return re.compile(f"{re.escape(folder)}.*{language}")


def is_code(path: str) -> bool:
    return bool(_CODE.fullmatch(path))


def shadows_the_runner(path: str) -> bool:
    return bool(_SHADOWS.fullmatch(path))


def is_run_setting(path: str, before: str | None, after: str | None) -> bool:
    """Whether this change to a file has a say in how tests run."""
    if _RUN_SETTINGS.fullmatch(path) or shadows_the_runner(path):
        return True
    try:
        return _test_section(path, before) != _test_section(path, after)
    except (ValueError, AttributeError, configparser.Error, RecursionError):
        return True


def with_earlier_settings(path: str, before: str | None, after: str | None) -> str | None:
    """For a file that the code needs too: it as it is now, with its earlier say in tests."""
    if PurePosixPath(path).name != "package.json" or after is None:
        return None
    try:
        package, earlier = json.loads(after), _package_section(before or "{}")
        rest = {key: value for key, value in package.items() if key not in _PACKAGE_KEYS}
        match earlier.get("workspaces", []), package.get("workspaces"):
            # The new source may need a workspace that the change adds.
            case list(old), list(new):
                added = [one for one in new if one not in old and not str(one).startswith("!")]
                earlier["workspaces"] = old + added
        return json.dumps(rest | earlier)
    except (ValueError, AttributeError, RecursionError):
        return None


def _test_section(path: str, text: str | None) -> object:
    match PurePosixPath(path).name:
        case "pyproject.toml":
            return tomllib.loads(text or "").get("tool", {}).get("pytest")
        case "setup.cfg" | "tox.ini":
            parser = configparser.ConfigParser(interpolation=None, strict=False)
            parser.read_string(text or "")
            return {name: dict(parser[name]) for name in parser if name.endswith("pytest")}
        case "package.json":
            return _package_section(text or "{}")
        case ".npmrc":
            return _NPM_SETTING.findall(text or "")
        case name if name.startswith("vite.config."):
            return [found[0].split() for found in _VITEST_SECTION.finditer(text or "")]
    return None


def _package_section(text: str) -> dict[str, object]:
    return {key: value for key, value in json.loads(text).items() if key in _PACKAGE_KEYS}
