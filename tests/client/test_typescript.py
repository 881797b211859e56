import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.pages import DEFAULT_GRPC, example_project, examples
from tests.serving import ferrum_serve
from tests.support import PROJECT, require, require_program, write_files

pytestmark = pytest.mark.long

PACKAGE = PROJECT / "clients/typescript"


def run(*command, cwd, env=None):
    program = require_program(command[0])
    done = subprocess.run(
        [program, *command[1:]], cwd=cwd, env=env, capture_output=True, text=True, timeout=300
    )
    offline = re.search(r"npm error code (ENOTFOUND|EAI_AGAIN|ECONNREFUSED)", done.stderr)
    require(not offline, "an npm registry")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(project, *packages):
    run("npm", "install", "--prefer-offline", "--no-audit", "--no-fund", *packages, cwd=project)


def compile_strictly(project, name, text):
    (project / name).write_text(text)
    options = ("--strict", "--module", "node16", "--target", "es2022", "--types", "node")
    run("node", "node_modules/.bin/tsc", *options, name, cwd=project)


def certificate(file, name):
    """A self-signed certificate, with its key."""
    subject = ("-subj", "/CN=test", "-addext", f"subjectAltName={name}")
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", file)
    run("openssl", "req", "-x509", *subject, *key, "-out", file, cwd=file.parent)
    return str(file)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Another project, which has installed the package from its path in a fresh clone."""
    folder = tmp_path_factory.mktemp("typescript")
    built = shutil.ignore_patterns("node_modules", "dist")
    package = shutil.copytree(PACKAGE, folder / "package", ignore=built)
    manifest = json.loads((package / "package.json").read_text())
    # The cases need a compiler, and gRPC for servers of their own.
    tools = manifest["devDependencies"] | manifest["dependencies"]
    write_files(folder, {"project/package.json": "{}"})
    install(folder / "project", package, *(f"{name}@{wanted}" for name, wanted in tools.items()))
    return folder / "project"


def test_the_client_against_a_server_with_tls(project, workspace, environ, tmp_path):
    cases = Path(__file__).with_name("typescript.test.mts")
    compile_strictly(project, cases.name, cases.read_text())
    pem = certificate(tmp_path / "server.pem", "IP:127.0.0.1")
    saved_on_windows = tmp_path / "authority.pem"
    public = "".join(Path(pem).read_text().partition("-----BEGIN CERTIFICATE")[1:])
    saved_on_windows.write_text(public, encoding="utf-8-sig", newline="\r\n")
    with (
        example_project(workspace, environ) as hosted,
        ferrum_serve(hosted, "--root", workspace, "--tls-cert", pem) as server,
    ):
        variables = {
            "ADDRESS": server.grpc,
            "FERRUM_TOKEN": server.token,
            "FERRUM_CA_FILE": str(saved_on_windows),
            "STRANGER": certificate(tmp_path / "stranger.pem", "DNS:ferrum.invalid"),
            "WORKSPACE": str(workspace),
        }
        tap = run("node", "--test-reporter=tap", f"{cases.stem}.mjs", cwd=project, env=variables)
    assert f"# pass {len(re.findall(r'^test', cases.read_text(), re.M))}\n" in tap


def test_the_manuals_example_runs(project, workspace, environ):
    (example,) = examples("grpc.md", "TypeScript", "ts")
    with (
        example_project(workspace, environ) as hosted,
        ferrum_serve(hosted, "--root", workspace) as server,
    ):
        (project / "example.mjs").write_text(example.replace(DEFAULT_GRPC, server.grpc))
        output = run("node", "example.mjs", cwd=project, env={"FERRUM_TOKEN": server.token})
    assert output.startswith("A calculator")
    assert output.splitlines()[-1].startswith("finished")
