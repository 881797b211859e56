"""`ferrum dream`, `ferrum lessons`, and the experiments of `ferrum eval`."""

import asyncio
import json
from contextlib import aclosing

import pytest

from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.cli.eval.arms import arm_of
from ferrum.cli.lessons import export as lessons_export
from ferrum.client import Ferrum, InvalidArgumentError, to_json
from ferrum.host.host import Host
from tests.services.experiments.samples import SIX
from tests.services.learning.episodes import log_wrong_command
from tests.support import write_files


def test_from_episodes_to_an_instructions_file(cli, settings, environ, context, workspace):
    async def log_episodes():
        async with aclosing(Host(settings, environ)) as host:
            for task in ("Fix the cart", "Add coupons"):
                await log_wrong_command(Ferrum(host, context), task)

    asyncio.run(log_episodes())
    dreamt = cli("dream", "--no-model").stdout
    assert "In 2 episodes, pytest: ModuleNotFoundError" in dreamt
    assert "New     L1   trial" in dreamt
    assert "Add coupons" in cli("lessons", "why", "L1").stdout
    assert cli("lessons", "approve", "l1").stdout.startswith("L1   active")
    cli("lessons", "export", "AGENTS.md")
    assert "`uv run pytest`" in (workspace / "AGENTS.md").read_text()
    assert json.loads(cli("lessons", "list", "--json").stdout)["lessons"][0]["decided"]
    cli("lessons", "retire", "L2", code=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_export_replaces_only_its_own_section(tmp_path, encoding, end):
    (file := tmp_path / "AGENTS.md").write_bytes(f"# Café{end}".encode(encoding))
    (link := tmp_path / "CLAUDE.md").symlink_to(file)
    lessons_export.write(link, "- One \\1\n")
    file.write_bytes((file.read_bytes().decode(encoding) + f"After.{end}").encode(encoding))
    lessons_export.write(link, "- Two\n")
    section = "<!-- ferrum lessons: begin -->\n- Two\n<!-- ferrum lessons: end -->\n"
    assert file.read_bytes().decode(encoding) == f"# Café\n\n{section}After.\n".replace("\n", end)
    assert link.is_symlink()


def test_a_skill_gets_its_front_matter_and_half_a_section_is_refused(tmp_path):
    lessons_export.write(skill := tmp_path / "House Rules/SKILL.md", "- One\n")
    assert skill.read_text().startswith("---\nname: house-rules\ndescription: ")
    skill.write_text(skill.read_text().replace("<!-- ferrum lessons: end -->", "Mine."))
    with pytest.raises(InvalidArgumentError, match="or neither"):
        lessons_export.write(skill, "- Two\n")
    assert "Mine." in skill.read_text()


def test_text_between_a_stray_mark_and_the_section_is_not_replaced(tmp_path):
    lessons_export.write(file := tmp_path / "AGENTS.md", "- One\n")
    file.write_text(merged := f"<!-- ferrum lessons: begin -->\nMine.\n{file.read_text()}")
    with pytest.raises(InvalidArgumentError, match="once"):
        lessons_export.write(file, "- Two\n")
    assert file.read_text() == merged


def test_set_ups_as_they_are_typed(tmp_path):
    (tmp_path / "CLAUDE.md").write_text("Use tabs.")
    text = f"Memory, Agent=claude,instructions={tmp_path}/CLAUDE.md"
    arm, without = arm_of(text, tmp_path)
    assert (arm.lessons, arm.agent, arm.instructions) == (pb.LESSONS_FITTING, "claude", "Use tabs.")
    assert without == ["CLAUDE.md"]
    arm, _ = arm_of("lessons=l1+L7,command=sed s/a,b/c=d/", tmp_path)
    assert (arm.lesson_ids, arm.agent_command) == (["L1", "L7"], "sed s/a,b/c=d/")
    for wrong in ("claude", "lessons=some", "model=", "command= "):
        with pytest.raises(InvalidArgumentError):
            arm_of(wrong, tmp_path)


@pytest.mark.parametrize(
    ("typed", "removed"),
    [
        ("../AGENTS.md", {"AGENTS.md"}),
        ("../../link/AGENTS.md", {"AGENTS.md"}),
        ("../CLAUDE.md", {"CLAUDE.md", "AGENTS.md"}),
        ("../../AGENTS.md", set()),
    ],
)
def test_instructions_leave_the_trees_by_whatever_path_they_are_named(
    tmp_path, monkeypatch, typed, removed
):
    write_files(tmp_path, {"top/AGENTS.md": "Use tabs.", "top/src/a.py": "", "AGENTS.md": "Hi."})
    (tmp_path / "top/CLAUDE.md").symlink_to("AGENTS.md")
    (tmp_path / "link").symlink_to("top")
    monkeypatch.chdir(tmp_path / "top/src")
    assert set(arm_of(f"instructions={typed}", tmp_path / "top")[1]) == removed


def test_a_comparison_states_its_cost_first_pauses_and_is_reported(cli, no_daemon, workspace):
    (workspace / "six.jsonl").write_text("\n".join(json.dumps(to_json(one)) for one in SIX))
    arms = ("--a", "command=sleep 60", "--b", "command=true")
    paused = cli("eval", "compare", "six.jsonl", *arms, "--until", "1s", code=1)
    assert "command=true: at most 6 trials to go" in paused.stderr
    assert "To go on: ferrum eval resume" in paused.stdout
    cli("eval", "report")
    assert "Compare: six.jsonl" in (workspace / "ferrum-evals.html").read_text()
    assert "ferrum eval suite from-git" in cli("eval", "compare", "--b", "memory", code=2).stderr
