"""No engine is needed to read the Compose file, and none is used."""

import json
import subprocess

from ferrum.cli.main import main
from tests.support import PROJECT, require_installed


def config(project, **variables):
    command = [require_installed("docker-compose"), "--project-name", project, "config"]
    command += ["--format", "json"]
    return subprocess.run(command, cwd=PROJECT, env=variables, capture_output=True, text=True)


def test_projects_share_nothing_and_run_commands_that_exist(tmp_path):
    needed = {"POSTGRES_PASSWORD": "p@ss/word", "FERRUM_REPOSITORIES": str(tmp_path)}
    one, other = (json.loads(config(name, **needed).stdout) for name in ("one", "other"))

    for kind in ("volumes", "networks"):
        names = [{part["name"] for part in project[kind].values()} for project in (one, other)]
        assert names[0].isdisjoint(names[1])
    for name, service in one["services"].items():
        assert "container_name" not in service
        assert not any(port.get("published") for port in service.get("ports", []))
        if name != "postgres":
            verb, *words = [w.replace("/repositories", str(tmp_path)) for w in service["command"]]
            main.get_command(None, verb).make_context(verb, words)


def test_there_is_no_default_password(tmp_path):
    assert "choose a password" in config("one", FERRUM_REPOSITORIES=str(tmp_path)).stderr
