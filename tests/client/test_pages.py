import subprocess
import sys

import pytest

from tests.pages import DEFAULT_GRPC, example_project, examples
from tests.serving import ferrum_serve
from tests.support import PROGRAMS, require_installed


@pytest.mark.long
def test_the_grpcurl_commands_work_as_written(workspace, environ):
    require_installed("grpcurl")
    expected = [
        (True, ["ferrum.api.coding.v1.CodingService", "string path = 1"]),
        (True, ['"content": "A calculator']),
        (True, ["RUN_STATUS_RUNNING", "TASK_STATUS_VERIFIED", "RUN_STATUS_FINISHED"]),
        (False, ["InvalidArgument", '"domain": "ferrum"', '"field": "limit"']),
        (True, ['"status": "SERVING"']),
        (False, ["Unauthenticated", "ferrum token create"]),
    ]
    setup, *commands = examples("grpc.md", "grpcurl", "sh")
    with (
        example_project(workspace, environ) as hosted,
        ferrum_serve(hosted, "--root", workspace) as server,
    ):
        variables = {"PATH": f"{PROGRAMS}:{environ['PATH']}", "FERRUM_TOKEN": server.token}
        for command, (succeeds, fragments) in zip(commands, expected, strict=True):
            script = setup.replace(DEFAULT_GRPC, server.grpc) + command
            done = subprocess.run(
                ["sh", "-ec", script], env=variables, capture_output=True, text=True, timeout=120
            )
            output = done.stdout + done.stderr
            assert (done.returncode == 0) == succeeds, output
            assert all(fragment in output for fragment in fragments), output


@pytest.mark.long
def test_the_python_examples_work_as_written(workspace, environ):
    expected = {
        "Async": "A calculator",
        "Sync": "'status': 'verified'",
        "A remote server": "README.md",
        "Errors and deadlines": "DEADLINE_EXCEEDED",
    }
    with (
        example_project(workspace, environ) as hosted,
        ferrum_serve(hosted, "--root", workspace) as server,
    ):
        for heading, fragment in expected.items():
            (program,) = examples("python.md", heading, "python")
            done = subprocess.run(
                [sys.executable, "-c", program.replace(DEFAULT_GRPC, server.grpc)],
                env=hosted | {"FERRUM_TOKEN": server.token},
                cwd=workspace,
                capture_output=True,
                text=True,
                timeout=120,
            )
            assert (done.returncode, done.stderr) == (0, "")
            assert fragment in done.stdout
