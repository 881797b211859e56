"""The test scripts of a package.json from which a JUnit report can be had."""

import json
import re
from pathlib import Path

from ferrum.client.errors import InvalidArgumentError, PreconditionError
from ferrum.core.text import read_document
from ferrum.services.coding.testing.junit import SAY_HOW, JUnitTests
from ferrum.services.coding.testing.targets import as_argument, file_of

_REPORT = ".ferrum-junit.xml"
_GUARD = ".ferrum-guard.cjs"
# Node takes a file that calls process.exit(0) for a success, and forgets its remaining tests.
_GUARD_SOURCE = b"""
if (process.env.NODE_TEST_CONTEXT && require("node:worker_threads").isMainThread) {
  delete process.env.NODE_OPTIONS;
  let complete = process.execArgv.includes("--test-force-exit");
  process.on("beforeExit", () => { complete = true; });
  process.on("exit", () => {
    if (complete) return;
    console.error("the process exited before its tests had ended");
    process.exitCode ||= 1;
  });
}
"""
_NODE_OPTIONS = (
    f"--require=./{_GUARD} "
    f"--test-reporter=junit --test-reporter-destination={_REPORT} "
    "--test-reporter=spec --test-reporter-destination=stdout"
)
_NODE_LOADER = re.compile(r"(?<= )(?:(?:--import|--require|-r|--loader)[ =]\S+|--experimental-\S+)")
_REPORT_OPTIONS = {
    "vitest": ["--run", "--reporter=default", "--reporter=junit", f"--outputFile.junit={_REPORT}"],
    "mocha": ["--reporter=xunit", f"--reporter-option=output={_REPORT}"],
}
_SCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")


def node_tests(targets: list[str], workspace: Path) -> JUnitTests | None:
    """The way to run the workspace's JavaScript tests, or None if it shows no sign of any."""
    files = list(dict.fromkeys(as_argument(file_of(target)) for target in targets))
    script = _test_script(workspace)
    if not script and not any(file.endswith(_SCRIPT_SUFFIXES) for file in files):
        return None
    if not script or re.search(r"\b(node|tsx)\b.* --test(?!\S)", script):
        # The script names its own files, so only its loaders are kept when others are wanted.
        program = "tsx" if script.startswith("tsx ") else "node"
        loaders = " ".join(_NODE_LOADER.findall(script)).split()
        argv = [program, *loaders, "--test", *files] if files else ["npm", "test", "--silent"]
        return JUnitTests(
            argv=argv,
            workspace=workspace,
            report=_REPORT,
            environment={"NODE_OPTIONS": _NODE_OPTIONS},
            inputs={_GUARD: _GUARD_SOURCE},
        )
    for tool, options in _REPORT_OPTIONS.items():
        if re.search(rf"\b{tool}\b[^&|;]*$", script):
            argv = ["npm", "test", "--silent", "--", *options, *files]
            return JUnitTests(argv=argv, workspace=workspace, report=_REPORT)
    raise PreconditionError(
        f"Ferrum can't get a JUnit report from the test script {script[:200]!r}; {SAY_HOW}"
    )


def _test_script(workspace: Path) -> str:
    file = workspace / "package.json"
    if not file.exists() or not file.resolve().is_relative_to(workspace):
        return ""
    try:
        package = json.loads(read_document(file))
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{file} is not valid JSON: {error}") from error
    match package:
        case {"scripts": {"test": str(script)}} if "no test specified" not in script:
            return script
    return ""
