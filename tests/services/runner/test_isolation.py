"""What a job can and can't reach. Every target is a file, listener or process of the test's own."""

import os
import secrets
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext, Ferrum, PreconditionError
from ferrum.client.home import local_secret
from ferrum.core.settings import Settings
from ferrum.services.runner import view
from ferrum.services.runner.sandboxes.base import NETWORK_GAP
from ferrum.services.runner.service import RunnerService
from tests.services.runner.support import (
    changes,
    contents,
    on,
    on_each_tree,
    on_one_sandbox,
    stub_bwrap,
)
from tests.support import git, make_repository, write_files

on_every_variant = on("bubblewrap", "bubblewrap-copy", "landlock", "landlock-bare")


@pytest.fixture(params=["bubblewrap", "landlock", "landlock-bare"])
def variant(request):
    return request.param


async def test_the_workspace_is_readable_and_the_users_other_files_are_not(
    sh, workspace, environ, home, confined
):
    write_files(workspace, {"inside": "public"})
    write_files(environ["HOME"], {"notes": "private"})
    (workspace / "link").symlink_to(f"{environ['HOME']}/notes")
    secret = local_secret(home)

    job = await sh('cat inside link "$1/notes" "$2/secret"; ls "$1"', environ["HOME"], home)

    assert job.stdout == "public"
    assert secret not in job.stderr
    assert job.isolation == confined.sandbox


async def test_nothing_outside_is_written(sh, tmp_path):
    write_files(tmp_path, {"outside/file": "kept"})

    job = await sh(
        'for place in "$1/new" "$1/file" new "$TMPDIR/new" "$HOME/new"; do\n'
        '(echo x > "$place") && echo yes || echo no; done; rm -f "$1/file"',
        tmp_path / "outside",
    )

    assert job.stdout.split() == ["no", "no", "yes", "yes", "yes"]
    assert contents(tmp_path / "outside") == {"file": b"kept"}


async def test_modes_outside_are_kept_or_the_gap_is_stated(sh, tmp_path, variant):
    write_files(tmp_path, {"outside": ""})
    (tmp_path / "outside").chmod(0o600)

    job = await sh('chmod 644 "$1"', tmp_path / "outside")

    changed = (tmp_path / "outside").stat().st_mode & 0o777 != 0o600
    assert changed == any("mode" in gap for gap in job.isolation_gaps) == ("bare" in variant)


@on_every_variant
async def test_a_data_folder_inside_the_workspace_is_hidden(workspace, confined, dispatcher):
    write_files(workspace, {"var/ferrum/secret": "private", "var/other": "public"})
    service = RunnerService(Settings(home=workspace / "var/ferrum"), dispatcher)
    script = (
        'cat var/*/secret "$1/var/ferrum/secret" var/other; mkdir -p var/ferrum; : >var/ferrum/x'
    )
    request = pb.RunCommandRequest(
        argv=["sh", "-c", script, "sh", f"/.{workspace}"], apply_changes=True
    )

    job = await service.run_command(request, confined)
    await service.aclose()

    assert (job.stdout, changes(job)) == ("public", {})
    assert (workspace / "var/ferrum/secret").read_text() == "private"
    assert not (workspace / "var/ferrum/x").exists()


async def test_private_folders_inside_a_system_folder_are_hidden(
    sh, tmp_path, home, environ, monkeypatch
):
    write_files(tmp_path, {"installed/library": "public", "data/secret": "private"})
    write_files(environ["HOME"], {"notes": "private"})
    folders = (*view.system_folders(), tmp_path)
    monkeypatch.setattr(view, "system_folders", lambda: folders)

    job = await sh(
        'cat "$1/installed/library" "$2/secret" "$3/notes"', tmp_path, home, environ["HOME"]
    )

    assert job.stdout == "public"


@on("bubblewrap", "landlock")
async def test_the_callers_variables_are_hidden(dispatcher, confined, monkeypatch):
    monkeypatch.setenv("OWN_TOKEN", "private")
    variables = {**confined.environment, "SSH_AUTH_SOCK": "private", "TZ": "Asia/Tokyo"}
    caller = replace(confined, environment=variables, providers={"ANTHROPIC_API_KEY": "private"})

    job = await Ferrum(dispatcher, caller).runner.run_command(argv=["env"], environment={"A": "b"})

    assert {"TZ=Asia/Tokyo", "A=b"} <= set(job.stdout.split())
    assert "private" not in job.stdout


async def test_another_process_cant_be_read_or_signalled(sh):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"TOKEN": "private"}) as other:
        job = await sh('cat "/proc/$1/environ"; kill -0 "$1" && echo reached', other.pid)

    assert "private" not in job.stdout
    assert ("reached" in job.stdout) == any("signal" in gap for gap in job.isolation_gaps)


async def test_a_job_has_no_capabilities(sh):
    job = await sh("grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status")

    assert [int(word, 16) for word in job.stdout.split()[1::2]] == [0, 0, 1]


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["tcp", "udp"])
async def test_a_listener_outside_hears_nothing(python, kind):
    client = (
        "import socket, sys\nprint('trying')\ns = socket.socket(type=int(sys.argv[1]))\n"
        "s.connect(('127.0.0.1', int(sys.argv[2])))\ns.send(b'hello')"
    )
    with socket.socket(type=kind) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        if kind == socket.SOCK_STREAM:
            listener.listen()

        job = await python(client, int(kind), listener.getsockname()[1])

        assert job.stdout == "trying\n"
        with pytest.raises(BlockingIOError):
            listener.accept() if kind == socket.SOCK_STREAM else listener.recv(5)


async def test_a_unix_socket_outside_is_unreachable_or_the_gap_is_stated(python, temporary):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := str(temporary / "socket"))
        listener.listen()

        job = await python("import socket, sys; socket.socket(1).connect(sys.argv[1])", path)

    assert (job.exit_code == 0) == any("Unix" in gap for gap in job.isolation_gaps)


async def test_a_job_has_a_loopback_of_its_own_where_namespaces_work(python, variant):
    job = await python(
        "import socket; server = socket.create_server(('127.0.0.1', 0))\n"
        "socket.create_connection(server.getsockname())"
    )

    assert job.exit_code == (variant == "landlock-bare"), job.stderr


@on_every_variant
async def test_git_reads_but_its_folder_cant_be_altered(sh, workspace):
    make_repository(workspace, {"a": "1\n"})
    before = contents(workspace / ".git")

    job = await sh(
        "echo 2 > a; git status --short; git log --format=%s; git diff --numstat; git add a\n"
        'folder=$(git rev-parse --absolute-git-dir); echo x > "$folder/hooks/pre-commit"\n'
        'git config core.pager x; rm -rf "$folder"; mv "$folder" "$folder.old"',
        apply_changes=True,
    )

    assert job.stdout == " M a\nStart\n1\t1\ta\n"
    assert changes(job) == {"a": "modified"}
    assert contents(workspace / ".git") == before


@on_every_variant
async def test_git_works_in_a_linked_worktree_whose_main_files_stay_hidden(sh, workspace, tmp_path):
    main = make_repository(tmp_path / "main", {"a": "1\n"})
    git(main, "worktree", "add", "--quiet", workspace)
    before = contents(main)

    job = await sh(
        'git status --short --branch; cat "$1/a"\n'
        "git -c user.name=A -c user.email=a@example.org commit --allow-empty --message=Inside",
        main,
    )

    assert (job.stdout, job.exit_code) == ("## workspace\n", 128)
    assert contents(main) == before


@on_each_tree
async def test_git_works_in_a_replay_though_its_folder_is_outside_the_tree(sh, runner, workspace):
    make_repository(workspace, {"a": "1\n"})
    before = contents(workspace)
    job = await sh("git log --format=%s; git status --short; git config a.b c 2>/dev/null")

    replayed = await runner.replay_job(job_id=job.job_id)

    assert (job.stdout, replayed.matches) == ("Start\n", True), replayed
    assert contents(workspace) == before


async def test_a_bwrap_that_cant_map_its_user_names_the_remedy(dispatcher, context, tmp_path):
    blocked = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    caller = replace(stub_bwrap(context, tmp_path, blocked), sandbox="bubblewrap")

    with pytest.raises(PreconditionError, match=r"uid map.*AppArmor"):
        await Ferrum(dispatcher, caller).runner.run_command(argv=["touch", str(tmp_path / "ran")])
    assert not (tmp_path / "ran").exists()


@on("bubblewrap", "landlock")
async def test_a_new_repository_takes_only_real_files(sh):
    job = await sh('cd "$TMPDIR"; mkdir r; cd r; git init -q; touch a; git add . && git ls-files')

    assert (job.exit_code, job.stdout) == (0, "a\n")


@pytest.mark.parametrize("pointer", [".git", "pyvenv.cfg", ".venv", "node_modules", "python"])
@on_one_sandbox
async def test_a_repository_cant_name_a_folder_to_be_shown(sh, workspace, tmp_path, pointer):
    private = tmp_path / "private"
    write_files(private, {"bin/key": "private"})
    if pointer == ".git":
        write_files(workspace, {".git": f"gitdir: {private}\n"})
    elif pointer in (".venv", "node_modules"):
        (workspace / pointer).symlink_to(private)
    else:
        write_files(workspace, {".venv/pyvenv.cfg": f"home = {private}/bin\n", ".venv/bin/x": ""})
        target = private / "bin/key" if pointer == "python" else sys.executable
        os.symlink(target, workspace / ".venv/bin/python")

    job = await sh('cat "$1/bin/key"; echo ran', private)

    assert job.stdout == "ran\n"


async def test_the_network_opens_when_it_is_allowed_and_the_gap_is_stated(python, allow):
    client = (
        "import os, socket, sys\nprint(os.environ.get('UV_OFFLINE'))\n"
        "socket.create_connection(('localhost', int(sys.argv[1])))"
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        denied = await python(client, listener.getsockname()[1])
        allow(network=True)
        allowed = await python(client, listener.getsockname()[1])

    assert (denied.exit_code, denied.stdout) == (1, "1\n")
    assert (allowed.exit_code, allowed.stdout) == (0, "None\n"), allowed.stderr
    assert NETWORK_GAP in allowed.isolation_gaps
    assert NETWORK_GAP not in denied.isolation_gaps


@pytest.mark.parametrize("network", [False, True])
async def test_an_abstract_socket_is_unreachable_or_the_gap_is_stated(python, allow, network):
    allow(network=network)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("\0" + (name := secrets.token_hex(8)))
        listener.listen()

        job = await python(
            "import socket, sys; socket.socket(1).connect('\\0' + sys.argv[1])", name
        )

    stated = [gap for gap in job.isolation_gaps if "Unix" in gap]
    assert job.exit_code in (0, 1)
    assert job.exit_code or stated
    assert not job.exit_code or not any("abstract" in gap for gap in stated)


async def test_a_readable_place_is_only_read_and_its_neighbour_stays_hidden(sh, allow, tmp_path):
    write_files(tmp_path, {"shown/file": "public", "shown-not/file": "private"})
    (tmp_path / "shown/link").symlink_to("../shown-not/file")
    allow(readable=[tmp_path / "shown"])

    job = await sh('cat "$1/file" "$1/link" "$1-not/file"; echo x > "$1/file"', tmp_path / "shown")

    assert job.stdout == (tmp_path / "shown/file").read_text() == "public"


async def test_a_writable_place_is_changed_directly_and_its_neighbour_isnt(sh, allow, tmp_path):
    write_files(tmp_path, {"outer/open/old": "", "outer/file": "kept"})
    allow(readable=[tmp_path / "outer"], writable=[tmp_path / "outer/open"])

    job = await sh('cd "$1"; rm open/old; echo x > open/new; echo x > file', tmp_path / "outer")

    assert contents(tmp_path / "outer") == {"open": None, "open/new": b"x\n", "file": b"kept"}
    assert changes(job) == {}


@on_every_variant
async def test_a_writable_place_doesnt_open_the_workspace_or_a_hidden_folder_in_it(
    dispatcher, confined, allow, tmp_path, home, environ
):
    main = make_repository(tmp_path / "code/main", {"a": "1"})
    git(main, "worktree", "add", "--quiet", tree := tmp_path / "code/trees/one")
    write_files(tmp_path, {"cache/file": "", "user/notes": "private"})
    allow(writable=[tmp_path])
    before = contents(tmp_path / "code")
    script = """cd "$1"; echo x > cache/file; cat user/notes data/policy.toml
        for file in code/trees/one/a code/trees/one/.git code/main/.git/config user/notes data/new
        do echo x > $file; done
        for folder in code/trees/one code/trees code/main/.git code/main code user data
        do mv $folder $folder.moved; done"""
    runner = Ferrum(dispatcher, replace(confined, roots=(tree,))).runner

    job = await runner.run_command(argv=["sh", "-c", script, "sh", str(tmp_path)])

    assert (job.stdout, (tmp_path / "cache/file").read_text()) == ("", "x\n")
    assert contents(tmp_path / "code") == before
    assert (tmp_path / "user/notes").read_text() == "private"
    assert [*tmp_path.glob("*.moved"), *home.glob("new")] == []


@pytest.mark.parametrize("variant", ["bubblewrap", "landlock"])
async def test_a_place_that_cant_be_opened_is_refused(sh, allow, workspace, tmp_path):
    main = make_repository(tmp_path / "main", {})
    git(main, "worktree", "add", "--quiet", workspace)
    for key, place, reason in (
        ("writable", main / ".git/hooks", "its git folder"),
        ("readable", "/", "as a whole"),
    ):
        allow(**{key: [place]})

        with pytest.raises(PreconditionError, match=reason):
            await sh("true")


@on_one_sandbox
async def test_a_variable_is_passed_on_only_if_it_is_named(dispatcher, confined, allow, environ):
    allow(variables=["DATABASE_URL"])
    variables = {**environ, "DATABASE_URL": "public", "DATABASE_KEY": "private"}
    caller = replace(confined, variables=CallContext.local([], variables).variables)

    job = await Ferrum(dispatcher, caller).runner.run_command(argv=["env"])

    assert "DATABASE_URL=public" in job.stdout.split()
    assert "private" not in job.stdout


async def test_the_kernel_stops_threads_far_past_the_limit_in_a_user_namespace(
    python, allow, variant
):
    allow(max_processes=4)

    job = await python(
        "import _thread, time\n_thread.stack_size(65536)\nfor count in range(1, 401):\n"
        "    _thread.start_new_thread(time.sleep, (60,)); print(count)"
    )

    # Linux exempts root.
    is_held = variant != "landlock-bare" and os.geteuid() != 0
    assert int(job.stdout.split()[-1]) in (range(260, 272) if is_held else [400]), job.stderr
