"""Runs `go test -json`, and gives each result to the file that declares its test."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from typing import Any

from .events import FOLDER, WORKSPACE, Log

_DECLARED = re.compile(r"^func +((?:Test|Fuzz|Example)\w*) *\(", re.MULTILINE)
_FRAMING = re.compile(r"\s*(=== |--- (PASS|FAIL|SKIP)|(PASS|FAIL|ok)\b|exit status )")
_UNFETCHED = re.compile(r"dial tcp|module lookup disabled|toolchain not available")
_OUTCOMES = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_KEPT_LINES = 200
_ADVICE = (
    "the sandbox lacks Go modules; lend it yours with `ferrum allow --read ~/go/pkg/mod`, or set "
    'setup_command = "go mod download" in ferrum.toml and run `ferrum allow --network`'
)


def main() -> None:
    log = Log()
    if not shutil.which("go"):
        sys.exit("go isn't on the PATH")
    _use_set_ups()
    log.write("start", framework="go")
    targets, arguments = log.request["targets"], log.request["arguments"]
    listed = _listed(_patterns(targets) or log.request["packages"], arguments)
    packages = {one["ImportPath"]: _Package(one, log) for one in listed}
    selection = _selection(targets, listed)
    code = _test([*arguments, *selection, *packages], packages, log) if packages else 0
    for name, package in packages.items():
        # A panic ends all of a package's tests, so those after it get a process of their own.
        while rest := package.cut_short(selection):
            _test([*arguments, f"-run=^({'|'.join(rest)})$", name], {name: package}, log)
        package.close()
    log.write("end")
    sys.exit(code)


def warm() -> None:
    """As a set-up step: compile what the project imports, in a tree that has none of its code."""
    request = Log().request
    _use_set_ups()
    os.environ.update(GOCACHE=os.path.join(FOLDER, "cache"), GOPROXY="off")
    for module in request["modules"]:
        listing = ["go", "list", "-e", "-f", "{{if not .Incomplete}}{{.ImportPath}}{{end}}"]
        found = subprocess.run([*listing, *request["imports"]], cwd=module, capture_output=True)
        imports = "".join(f'import _ "{name}"\n' for name in found.stdout.decode().split())
        os.makedirs(folder := os.path.join(module, "ferrum_imports"))
        with open(os.path.join(folder, "imports_test.go"), "w") as file:
            file.write(f"package imports\n{imports}")
        subprocess.run(["go", "test", *request["arguments"], "-exec=true", "."], cwd=folder)


def _use_set_ups() -> None:
    if os.path.isdir(lent := os.path.expanduser("~/go/pkg/mod")):
        # What is compiled is cached by its path, and the job's home isn't always at the same one.
        os.environ.setdefault("GOMODCACHE", os.path.realpath(lent))
    for set_up in filter(None, os.environ.get("FERRUM_SET_UPS", "").split(os.pathsep)):
        if os.path.isdir(modules := os.path.join(set_up, ".ferrum-go", "modules")):
            os.environ["GOMODCACHE"] = modules
        if os.path.isdir(cache := os.path.join(set_up, ".ferrum-go", "cache")):
            os.environ["GOCACHE"] = _linked(cache)


def _linked(cache: str) -> str:
    """A cache that this job can add to, with links to the kept one, which it can't change."""
    own = tempfile.mkdtemp()
    for shard in (entry for entry in os.scandir(cache) if entry.is_dir()):
        os.mkdir(os.path.join(own, shard.name))
        for entry in os.scandir(shard):
            os.symlink(entry.path, os.path.join(own, shard.name, entry.name))
    return own


def _patterns(targets: list[str]) -> list[str]:
    paths = [target.partition("::")[0] for target in targets]
    found = [f"./{p}/..." if os.path.isdir(p) else f"./{os.path.dirname(p)}" for p in paths]
    return list(dict.fromkeys(found))


def _listed(patterns: list[str], arguments: list[str]) -> list[dict[str, Any]]:
    tags = [word for word in arguments if re.match(r"--?(tags|mod)=", word)]
    command = ["go", "list", "-e", "-find", "-json", *tags, *patterns]
    done = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", errors="replace")
    if done.returncode:
        sys.exit(done.returncode)
    packages = json.loads("[" + done.stdout.replace("\n}\n{", "\n},{") + "]")
    return [one for one in packages if "Name" in one or one.get("InvalidGoFiles")]


def _declared(package: dict[str, Any]) -> dict[str, str]:
    """The file of each test."""
    files = {}
    for name in (*package.get("TestGoFiles", ()), *package.get("XTestGoFiles", ())):
        path = os.path.join(package["Dir"], name)
        with open(path, encoding="utf-8", errors="replace") as file:
            tests = [test for test in _DECLARED.findall(file.read()) if test != "TestMain"]
        files.update(dict.fromkeys(tests, os.path.relpath(path, WORKSPACE)))
    return files


def _selection(targets: list[str], packages: list[dict[str, Any]]) -> list[str]:
    if not targets or any(map(os.path.isdir, targets)):
        return []
    tests = {target.split("::")[1] for target in targets if "::" in target}
    tests |= {test for one in packages for test, file in _declared(one).items() if file in targets}
    return [f"-run=^({'|'.join(sorted(map(re.escape, tests)))})$"]


def _test(arguments: list[str], packages: dict[str, _Package], log: Log) -> int:
    command = ["go", "test", "-json", "-count=1", *arguments]
    building: defaultdict[str, list[str]] = defaultdict(list)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as go:
        for line in (raw.decode(errors="replace") for raw in go.stdout or ()):
            event = json.loads(line) if line.startswith('{"') else {"Output": line}
            output = event.get("Output", "")
            if "Test" not in event:
                sys.stdout.write(output)
            if package := packages.get(event.get("Package", "")):
                # Before Go 1.24, the compiler's words come as plain text.
                package.take(event, building[event.get("FailedBuild", "")])
            else:
                building[event.get("ImportPath", "")].append(output)
                if _UNFETCHED.search(output):
                    log.write("advice", text=_ADVICE)
    return go.returncode


class _Package:
    def __init__(self, listed: dict[str, Any], log: Log) -> None:
        self._log, self._files = log, _declared(listed)
        self._folder = os.path.relpath(listed["Dir"], WORKSPACE)
        self._output: defaultdict[str, list[str]] = defaultdict(list)
        self._outcomes: dict[str, str] = {}
        self._outcome = ""
        self._tried = 0

    def take(self, event: dict[str, Any], build_output: list[str]) -> None:
        action, test = event["Action"], event.get("Test", "")
        if action == "output":
            if len(self._output[test]) < _KEPT_LINES and not _FRAMING.match(event["Output"]):
                self._output[test].append(event["Output"])
        elif action == "run":
            self._outcomes[test] = ""
            self._log.write("begin", id=self._id(test))
        elif action in _OUTCOMES and test:
            self._result(test, _OUTCOMES[action], event.get("Elapsed", 0))
        elif action in _OUTCOMES:
            self._outcome = _OUTCOMES[action]
            self._output[""] += [line for line in build_output if not line.startswith("# ")]
            for unfinished in [name for name, outcome in self._outcomes.items() if not outcome]:
                self._result(unfinished, "error", 0, "the test process ended here")

    def cut_short(self, selection: list[str]) -> list[str]:
        """The tests that the end of the process kept from running, while trying again helps."""
        wanted = selection[0].partition("=")[2] if selection else ""
        if (
            not self._has_failure()
            or self._tried == len(self._outcomes)
            or self._log.request["filtered"]
        ):
            return []
        self._tried = len(self._outcomes)
        return [test for test in self._not_run() if re.match(wanted, test)]

    def close(self) -> None:
        if self._outcome in ("passed", "skipped") or self._has_failure():
            for test in () if self._log.request["filtered"] else self._not_run():
                self._log.result(self._id(test), "skipped", "its package didn't run it")
            return
        detail = "".join(self._output[""]).strip() or "the package failed outside its tests"
        for file in sorted({*self._files.values()}) or [self._folder]:
            self._log.result(file, "error", detail.partition("\n")[0], detail)

    def _has_failure(self) -> bool:
        return not {"failed", "error"}.isdisjoint(self._outcomes.values())

    def _not_run(self) -> list[str]:
        # An example that states no output is only compiled.
        tests = [test for test in self._files if not re.match(r"Example|(Test|Fuzz)[a-z]", test)]
        return [test for test in tests if test not in self._outcomes]

    def _id(self, test: str) -> str:
        names = test.split("/")
        return "::".join([self._files.get(names[0], self._folder), *names])

    def _result(self, test: str, outcome: str, seconds: float, otherwise: str = "") -> None:
        self._outcomes[test] = outcome
        detail = "".join(self._output.pop(test, ())).strip() if outcome != "passed" else ""
        # The complaint of an assertion may take several lines, and a panic's stack follows a gap.
        message = " ".join(detail.partition("\n\n")[0].split()) or otherwise
        if outcome == "failed" and not message:
            inner = any(name.startswith(f"{test}/") for name in self._outcomes)
            message = "a subtest failed" if inner else "failed"
        self._log.result(self._id(test), outcome, message, detail, seconds=seconds)
