import json

from tests.anthropic_mock import AnthropicMock
from tests.support import write_files


def test_a_folder_outside_any_root_is_added_searched_synced_and_removed(cli, user):
    write_files(user, {"notes/a.md": "# Pets\nAn \x1b[31maxolotl.", "notes/b.pdf": "%PDF-1.7"})
    assert "ferrum kb add" in cli("kb", "search", "axolotl", code=1).stderr
    added = cli("kb", "add", "~/notes", code=1).stdout
    assert "b.pdf: the PDF is cut off" in added
    assert added.endswith("Files: 1 added, 1 failed.\n")
    found = cli("kb", "search", "my", "pets").stdout
    assert found.startswith(f"{user}/notes/a.md:1-2  Pets\n")
    assert "An \\x1b[31maxolotl." in found
    assert f"{user}/notes/a.md  (1 passage)" in cli("kb", "list").stdout
    (user / "notes/b.pdf").unlink()
    assert json.loads(cli("kb", "sync", "--json").stdout)["removed"] == 1
    assert cli("kb", "remove", user / "notes").stdout == "Removed 1 document.\n"
    assert json.loads(cli("kb", "list", "--json").stdout)["documents"] == []


def test_wrong_calls_exit_2(cli):
    assert "does not exist" in cli("kb", "add", "absent", code=2).stderr
    assert "empty" in cli("kb", "add", "", code=2).stderr
    assert "has nothing at" in cli("kb", "remove", "absent", code=2).stderr
    assert "UTF-8" in cli("kb", "search", "\udcff", code=2).stderr


def test_ask_prints_its_citations_or_exits_1(cli, no_daemon, workspace):
    write_files(workspace, {"boiler.md": "The valve opens at 3 bar."})
    cli("kb", "add", ".")
    assert "no answer" in cli("kb", "ask", "Who wrote Middlemarch?", code=1).stdout
    with AnthropicMock(lambda _: "It opens at 3 bar [1].") as mock:
        keys = {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_BASE_URL": mock.url}
        asked = cli("kb", "ask", "--model", "claude-mock", "When does the valve open?", **keys)
    assert asked.stdout == f"It opens at 3 bar. [1]\n\n[1] {workspace}/boiler.md:1-1\n"
