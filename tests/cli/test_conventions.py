"""The rules that make the commands one product."""

import json
import re
import subprocess
import sys

import click
import pytest

from ferrum.cli.common.parameters import Span
from ferrum.cli.main import main
from ferrum.cli.summaries import SUMMARIES
from tests.support import PROJECT, make_repository

LENGTHS = {"--timeout", "--keep", "--idle", "--lease", "--drain"}
LENGTHS |= {"--time", "--task-time", "--reply-time"}
# Their order is a ranking or the query's own, which no token can go on from.
UNPAGED = {"memory search", "kb search", "graph query"}


def walk(command, path):
    if not isinstance(command, click.Group):
        yield path, command
        return
    if command.invoke_without_command:
        yield path, command
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from walk(command.get_command(context, name), f"{path} {name}".strip())


@pytest.fixture(scope="module")
def commands():
    """Everything that can be run, by the words that name it."""
    return dict(walk(main, ""))


@pytest.fixture(scope="module")
def options(commands):
    """By command and flag."""
    return {
        (path, flag): option
        for path, command in commands.items()
        for option in command.params
        if isinstance(option, click.Option)
        for flag in option.opts
    }


def having(options, wanted):
    return {path for path, flag in options if flag == wanted}


def test_the_help_has_every_command_on_one_screen_and_loads_nothing_heavy(environ):
    script = (
        "import sys; from ferrum.cli.main import main\n"
        "main(['--help'], 'ferrum', standalone_mode=False); print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=environ, capture_output=True, text=True, check=True
    )
    lines = done.stdout.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert set(SUMMARIES) <= set(re.findall(r"\w+", done.stdout.partition("Commands:")[2]))
    assert "ferrum help COMMAND" in lines[-1]
    heavy = r"ferrum\.(api|client|host|services|engines)|google\.protobuf|grpc|rich|asyncio"
    assert [name for name in done.stderr.split() if re.match(heavy, name)] == []


def test_every_module_of_a_command_is_listed():
    entries = (PROJECT / "servers/ferrum/cli").glob("[a-z]*")
    modules = {entry.stem.rstrip("_") for entry in entries}
    assert modules - {"main", "summaries", "common", "setup"} == set(SUMMARIES)


def test_help_lists_the_summaries_or_explains_one_command(cli):
    listed = cli("help").stdout
    assert all(summary in listed for summary in SUMMARIES.values())
    assert max(map(len, listed.splitlines())) <= 80
    assert cli("help", "memory", "show").stdout == cli("memory", "show", "--help").stdout
    assert "has no command 'x'" in cli("help", "verify", "x", code=2).stderr


@pytest.mark.parametrize("words", [["verfy"], ["Verify"], ["help", "verfy"]])
def test_a_mistyped_command_gets_the_nearest(cli, words):
    assert "did you mean verify" in cli(*words, code=2).stderr


def test_every_command_and_option_says_what_it_is_for(commands, options):
    assert [path for path, command in commands.items() if not command.help] == []
    assert [key for key, one in options.items() if (one.help or "[").startswith("[")] == []


def test_one_thing_has_one_name(commands, options):
    assert [path for path in commands if path.endswith(" get")] == []
    for flag in ("--everything", "--page", "--max-rows"):
        assert having(options, flag) == set()
    assert [path for path in having(options, "--key") if not path.startswith("memory")] == []
    assert having(options, "--request-id") == {"team submit", "plan", "relay submit"}
    assert having(options, "--namespace") == having(options, "-n")
    assert having(options, "--output") - {"usage price set"} == having(options, "-o")
    for path, command in commands.items():
        usage = command.collect_usage_pieces(click.Context(command))
        assert not re.search(r"_ID|IDS|KID", " ".join(usage)), path


def test_every_length_of_time_is_a_span(options):
    assert {flag for (_, flag), one in options.items() if isinstance(one.type, Span)} == LENGTHS
    assert all(isinstance(one.type, Span) for (_, flag), one in options.items() if flag in LENGTHS)
    assert [
        key for key, one in options.items() if "seconds" in f"{key[1]}{one.metavar}".lower()
    ] == []


def test_every_listing_with_a_limit_can_be_paged(options):
    assert having(options, "--limit") - UNPAGED == having(options, "--page-token")
    assert {options[path, "--limit"].metavar for path in having(options, "--limit")} == {"N"}


def test_every_listing_takes_its_limit_and_token(cli, options, no_daemon, workspace):
    needs = {"report": ["--list"], "persona skill feedback": ["deploy"]}
    cli("persona", "set", "skill", "deploy", "Run it.")
    make_repository(workspace, {"a": ""})
    for path in sorted(having(options, "--page-token")):
        words = [*path.split(), *needs.get(path, [])]
        most = options[path, "--limit"].type.max
        assert json.loads(cli(*words, "--limit", most, "--json").stdout)["next_page_token"] == ""
        cli(*words, "--page-token", "nonsense", code=2)


def test_every_command_takes_json_and_answers_a_wrong_call_in_it(cli, commands, options):
    assert commands.keys() - having(options, "--json") == {"mcp", "worker"}
    for path in [*having(options, "--json"), "nonsense", ""]:
        done = cli(*path.split(), "--json", "--nonsense", code=2)
        assert json.loads(done.stdout)["error"] in done.stderr, path


def test_a_failure_is_one_document_too(cli):
    for words in (["job", "show", "job-0"], ["export", "episode-0"], ["graph", "export", "plan-0"]):
        assert list(json.loads(cli(*words, "--json", code=2).stdout)) == ["error"]
    assert "no gateway" in json.loads(cli("gateway", "reload", "--json", code=1).stdout)["error"]


@pytest.mark.parametrize(
    "words",
    [["allow", "--env"], ["job", "run"], ["job", "show"], ["relay", "show"], ["machine", "show"]],
)
def test_bytes_that_are_no_text_are_a_wrong_call(cli, no_daemon, words):
    assert "aren't UTF-8" in cli(*words, "a\udcff", code=2).stderr


@pytest.mark.parametrize(
    "line",
    [
        "mcp coding --root . --connect localhost:1",
        "serve coding --root . --http localhost:1 --grpc localhost:2",
        "call grep {} --root .",
        "run . --model m --agent claude --agent-command c --budget 10 --until 07:00 --json",
        "run --dry-run --resume",
        "verify . --base origin/main --json",
        "diff T3",
        "merge T1 T3",
        "import claude-code --project . --dry-run --json",
        "review . --base main --sarif out.sarif --fail-on high --pr 123 --post --json",
        "payments check case.json --json",
        "gateway --upstream http://localhost:1 --listen localhost:2 --admin localhost:3 --config f",
        "lessons rollback L7",
        "eval suite from-git --last 50",
        "eval compare --a no-memory --b memory --repeats 3 --budget 20",
        "token create agent-3 --budget 15/day",
        "worker --agent codex",
        "status --watch",
        "usage --by agent,task",
        "stop --all",
    ],
)
def test_the_fixed_commands_parse(commands, line):
    path = max((path for path in commands if f"{line} ".startswith(f"{path} ")), key=len)
    commands[path].make_context(path, line.removeprefix(path).split())
