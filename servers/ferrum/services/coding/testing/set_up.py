"""What must be ready before tests run: installed dependencies, and Go's compiled ones.

A step sees only the files that its name is a digest of. So the code under test has no part in it,
and what is kept for one tree is right for every tree with the same manifests.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferrum.api.runner.v1 import runner_pb2
from ferrum.api.runner.v1.runner_client import RunnerClient
from ferrum.client import CallContext, LimitExceededError, NotFoundError, PreconditionError
from ferrum.client.version import version
from ferrum.core.settings import RepositorySettings
from ferrum.core.workspace import find_program
from ferrum.services.coding.testing import go_tests
from ferrum.services.coding.testing.events import reporter_inputs
from ferrum.services.coding.testing.packages import parts_of
from ferrum.services.coding.testing.projects import folders_with, matches, own_files
from ferrum.services.coding.testing.report import Tests

TIMEOUT_SECONDS = 1800
MAX_INPUTS = 900
MAX_INPUT_BYTES = 12 * 1024 * 1024

_GO_MANIFEST = re.compile(r"(.*/)?go\.(mod|sum|work|work\.sum)")
_MANIFEST = re.compile(
    r"(.*/)?(package(-lock)?\.json|npm-shrinkwrap\.json|yarn\.lock|pnpm-(lock|workspace)\.yaml"
    r"|\.npmrc|\.yarnrc(\.yml)?|patches/[^/]*\.patch|pyproject\.toml|uv\.lock|poetry\.lock"
    rf"|requirements[^/]*(/[^/]*)?\.txt)|{_GO_MANIFEST.pattern}"
)
_GO_VARIABLES = f'export GOMODCACHE="$PWD/{go_tests.FOLDER}/modules"'
_COMPILER_FLAG = re.compile(r"--?(race|msan|asan|trimpath|(tags|vet|gcflags)=.*)")
_OFFLINE = re.compile(
    r"ENOTFOUND|EAI_AGAIN|ENETUNREACH|ECONNREFUSED|ENOTCACHED|dial tcp|name resolution|network",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class Step:
    title: str
    argv: list[str]
    inputs: dict[str, bytes]
    hints: Callable[[], dict[str, bytes]] = dict
    """More files, on which only the speed of later runs depends."""


def set_up_steps(tests: Tests, workspace: Path, data_folder: Path) -> list[Step]:
    settings, steps = RepositorySettings.load(workspace), []
    if command := list(settings.setup_command):
        inputs = _inputs(workspace, data_folder, _MANIFEST, settings.setup_inputs)
        title = f"setup_command ({shlex.join(command)[:200]})"
        if any(map(_GO_MANIFEST.fullmatch, inputs)):
            command = ["sh", "-c", f"{_GO_VARIABLES}; {shlex.join(command)}"]
        steps.append(Step(title=title, argv=command, inputs=inputs))
    if go := [one.tests for one in parts_of(tests) if isinstance(one.tests, go_tests.GoTests)]:
        steps.append(_compiling(go[0], workspace, data_folder))
    return steps


async def run_prepared(
    runner: RunnerClient, steps: Sequence[Step], context: CallContext, **job: Any
) -> runner_pb2.RunCommandResponse:
    """Run a job, after the steps that aren't kept. Raises PreconditionError if one fails."""
    if not steps:
        return await runner.run_command(**job)
    allowed = (await runner.get_policy(workspace=job["workspace"])).allowed
    names = _names(steps, allowed, context)
    with suppress(NotFoundError):
        return await runner.run_command(set_ups=names, **job)
    for done, step in enumerate(steps):
        result = await runner.run_command(
            argv=step.argv,
            inputs=step.inputs | step.hints(),
            workspace=job["workspace"],
            timeout_seconds=TIMEOUT_SECONDS,
            # Unable to connect, npm would go on trying for over a minute.
            environment={} if allowed.network else {"npm_config_fetch_retries": "0"},
            keep_as=names[done],
            set_ups=names[:done],
        )
        if result.status != runner_pb2.JOB_STATUS_EXITED or result.exit_code:
            raise PreconditionError(_failure(step, result, allowed.network))
    return await runner.run_command(set_ups=names, **job)


def _compiling(tests: go_tests.GoTests, workspace: Path, data_folder: Path) -> Step:
    flags = list(filter(_COMPILER_FLAG.fullmatch, tests.arguments))

    def reporter() -> dict[str, bytes]:
        modules, imports = folders_with("go.mod", workspace), go_tests.imports(workspace)
        request = {"modules": modules, "imports": imports, "arguments": flags}
        return reporter_inputs(go_tests.FOLDER, "go_runner.warm", request)

    return Step(
        title="compiling the Go dependencies",
        argv=["python", go_tests.FOLDER, *flags],
        inputs=_inputs(workspace, data_folder, _GO_MANIFEST),
        hints=reporter,
    )


def _inputs(
    workspace: Path, data_folder: Path, manifest: re.Pattern[str], globs: Sequence[str] = ()
) -> dict[str, bytes]:
    paths = set(filter(manifest.fullmatch, own_files(workspace)))
    if globs:
        files = own_files(workspace, hidden=True, named=re.split("[/{,}]", "/".join(globs)))
        paths |= {path for path in files if matches(globs, path)}
    if (private := data_folder.resolve()).is_relative_to(workspace):
        paths = {path for path in paths if not (workspace / path).is_relative_to(private)}
    size = sum((workspace / path).stat().st_size for path in paths)
    if len(paths) > MAX_INPUTS or size > MAX_INPUT_BYTES:
        raise LimitExceededError(
            f"the set-up step would read {len(paths)} files of {size:,} bytes; "
            f"the limits are {MAX_INPUTS} files and 12 MiB, so narrow setup_inputs in ferrum.toml"
        )
    return {path: _as_installed(path, (workspace / path).read_bytes()) for path in paths}


def _as_installed(path: str, content: bytes) -> bytes:
    """A package.json without what only tests read, so that editing that installs nothing anew."""
    if os.path.basename(path) != "package.json":
        return content
    try:
        package = dict(sorted(json.loads(content).items()))
        scripts = package.get("scripts", {}).items()
        package["scripts"] = {k: v for k, v in scripts if not re.match("(pre|post)?test", k)}
    except (ValueError, AttributeError, RecursionError):
        return content
    kept = {key: value for key, value in package.items() if key not in ("jest", "mocha")}
    return json.dumps(kept, indent=2).encode()


def _names(steps: Sequence[Step], allowed: runner_pb2.Allowance, context: CallContext) -> list[str]:
    """Each covers the programs, the step's command and files, and the steps before it."""
    programs = filter(None, (find_program(name, context) for name in ("node", "npm", "go", "uv")))
    stamps = [(os.path.realpath(one), os.stat(one).st_mtime_ns) for one in programs]
    setting = (version(), context.sandbox, stamps, [*allowed.readable, *allowed.writable])
    digest, names = hashlib.sha256(ascii(setting).encode()), []
    for step in steps:
        digest.update(ascii((step.argv, sorted(step.inputs.items()))).encode())
        names.append(digest.hexdigest())
    return names


def _failure(step: Step, result: runner_pb2.RunCommandResponse, has_network: bool) -> str:
    output = f"{result.stdout}\n{result.stderr}"
    ending = f"exit code {result.exit_code}" if result.exit_code else result.message
    if not has_network and _OFFLINE.search(output):
        return (
            f"{step.title} needs the network, which the sandbox doesn't have and a repository's "
            "files can't grant; run `ferrum allow --network` in the repository"
        )
    last_words = " ".join(output.split())[-600:]
    offline = "" if has_network else ", and no network"
    return (
        f"{step.title} failed ({ending}): {last_words}. It sees only manifests, lock files and the "
        f"setup_inputs of ferrum.toml{offline}; "
        f"`ferrum job show {result.job_id}` has its output"
    )
