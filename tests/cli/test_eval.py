import csv
import io
import json

from tests.pages import examples
from tests.support import write_files

HOSTILE = '=HYPERLINK("x"),\n\x1b[2J'


def test_attempts_are_shown_and_exported_whole(cli, monkeypatch):
    assert "No attempt is recorded" in cli("eval", "performance").stdout
    row = {"run": "r", "attempt": 1, "outcome": "verified", "reward": 1, "lessons": ["-1", "L2"]}
    rows = [row | {"id": task, "task": task} for task in (HOSTILE, "b", "c")]
    cli("call", "attempt_record", json.dumps({"attempts": rows}))
    monkeypatch.setattr("ferrum.cli.eval.command._PAGE", 2)

    def exported(*options):
        text = cli("eval", "performance", "--csv", *options).stdout
        return list(csv.DictReader(io.StringIO(text)))

    first, *rest = exported()
    assert (first["task"], len(rest)) == ("'" + r'=HYPERLINK("x"),\n\x1b[2J', 2)
    assert (first["lessons"], first["cost"], first["probe"]) == ("'-1 L2", "", "false")
    assert [(one["run"], one["solved"]) for one in exported("--by", "run")] == [("r", "3")]
    lines = cli("eval", "performance", "--jsonl", "--outcome", "Verified").stdout.splitlines()
    assert [json.loads(line)["task"] for line in lines] == [HOSTILE, "b", "c"]
    shown = cli("eval", "performance").stdout
    assert ("\x1b" in shown, "3 attempts: 3 of 3 trials solved." in shown) == (False, True)
    assert "too few trials" in cli("eval", "performance", "--by", "task,day").stdout
    assert "--run is empty" in cli("eval", "performance", "--run", "", code=2).stderr


def test_calls_are_scored_from_a_file_as_people_save_it(cli, workspace):
    calls = ['"run_tests"', '{"name": "Bash", "input": {"command": "touch a; git push"}}']
    write_files(workspace, {"a.jsonl": "\r\n".join(calls).encode("utf-16"), "b": calls[0] + "\n{"})
    write_files(workspace, {"a.json": f"[{','.join(calls)}]"})
    done = cli("eval", "score", "a.jsonl", "--expected", "a.json", "--arguments", "--json")
    assert json.loads(done.stdout)["score"] == 0.75
    for option, value, said in [
        ("--expect", "Bash,run_tests", "missing: run_tests"),
        ("--forbid-command", "git push", "call 2, forbidden_command"),
        ("--min-score", "0.8", "tested_after: 0.00"),
    ]:
        assert said in cli("eval", "score", "a.json", option, value, code=1).stdout
    assert "line 2 of b is not valid JSON" in cli("eval", "score", "b", code=2).stderr
    assert "no episode 'e'" in cli("eval", "score", "--episode", "e", code=2).stderr


def test_the_manuals_matrix_gives_its_figures_and_can_be_kept(cli, workspace):
    (matrix,), (shown,) = (examples("evals.md", "Transfer", kind) for kind in ("json", "text"))
    write_files(workspace, {"m.json": matrix, "nan.json": matrix.replace("0.35", "NaN")})
    assert cli("eval", "transfer", "m.json").stdout.startswith(shown)
    assert "hasn't been measured" in cli("eval", "transfer", code=1).stdout
    cli("eval", "transfer", "m.json", "--save")
    assert "just now: accuracy 0.70 (" in cli("eval", "transfer").stdout
    failed = cli("eval", "transfer", "nan.json", code=2)
    assert (failed.stdout, "`rows[0].scores[1]` must be a finite" in failed.stderr) == ("", True)
