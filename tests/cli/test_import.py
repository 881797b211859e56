import json

from tests.services.learning.support import lines, ran, sample, user
from tests.support import make_repository, write_files


def counts(done):
    fields = ("change", "tool_calls", "prompt_tokens", "output_tokens")
    return sorted(tuple(map(one.get, fields)) for one in json.loads(done.stdout)["episodes"])


def test_the_samples_import_once_and_their_export_gives_the_same_counts(cli, tmp_path):
    first = counts(cli("import", sample(), "--json"))
    assert (len(first), first[-2]) == (10, ("added", 12, 122_612, 1369))
    known = [("known", *one[1:]) for one in first]
    assert counts(cli("import", sample(), "--json")) == known
    (tmp_path / "all.jsonl").write_text(cli("export").stdout)
    assert counts(cli("import", tmp_path / "all.jsonl", "--json")) == known
    assert len(json.loads(cli("export", "--json").stdout)["trajectories"]) == 10
    cli("export", "-o", tmp_path / "each")
    assert counts(cli("import", tmp_path / "each", "-n", "copy", "--json")) == first


def test_an_agent_s_usual_folder_for_one_project(cli, workspace, tmp_path):
    make_repository(workspace, {"src/a": ""})
    ours = lines([user("Fix \x07this", cwd=str(workspace / "src")), *ran("pytest", code=1)])
    theirs = lines([user("Other", cwd=str(tmp_path), sessionId="t")])
    write_files(tmp_path, {"user/.claude/projects/a/s.jsonl": ours})
    write_files(tmp_path, {"user/.claude/projects/b/t.jsonl": theirs})
    shown = cli("import", "claude-code", "--project", "src", "--dry-run").stdout
    assert "failed      1 calls    1 failed  Fix \\x07this\nWould add 1 episode;" in shown
    assert "no episodes" in cli("export", code=1).stderr
    assert "Added 2 episodes" in cli("import", "claude-code").stdout
    missing = cli("import", "codex", code=2, CODEX_HOME=str(tmp_path / "moved"))
    assert f"nothing at {tmp_path}/moved/sessions" in missing.stderr
    assert "Added 0" in cli("import", "src", code=1).stdout
