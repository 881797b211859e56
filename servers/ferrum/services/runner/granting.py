"""What sets a coding agent's job apart from the others: its policy, its git folder, its record."""

import shutil
from dataclasses import replace
from pathlib import Path

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext, PermissionDeniedError
from ferrum.client.context import AGENT
from ferrum.services.runner.limits import Limits
from ferrum.services.runner.policy import Policy
from ferrum.services.runner.view import OWN_GIT, View


def admitted(request: pb.StreamCommandRequest, context: CallContext) -> pb.Grant | None:
    """The request's grant. Raises PermissionDeniedError unless it is the agent server's."""
    if not request.HasField("grant"):
        return None
    if AGENT not in context.scopes:
        raise PermissionDeniedError(
            "only Ferrum's agent server can give a job a grant; use `ferrum allow`", field="grant"
        )
    return request.grant


def widened(policy: Policy, grant: pb.Grant) -> Policy:
    # A list of allowed commands and low ceilings are meant for tests, and no agent would fit them.
    ceilings = {name: max(vars(policy.limits)[name], low) for name, low in vars(Limits()).items()}
    # What the policy lets it change mustn't become read-only for being named again.
    readable = [
        path
        for path in map(Path, grant.readable)
        if not any(map(path.is_relative_to, policy.writable))
    ]
    return replace(
        policy,
        allowed_commands=(),
        network=True,
        readable=(*policy.readable, *readable),
        limits=Limits(**ceilings),
    )


def opened(view: View, grant: pb.Grant, scratch: Path) -> View:
    """Unlike the policy's places, the grant's writable ones may be in the data folder."""
    writable = (*view.writable, *map(Path, grant.writable))
    return replace(_with_own_git(view, scratch), writable=writable)


def _with_own_git(view: View, scratch: Path) -> View:
    """The view with a throwaway git folder, which borrows the objects of the real one."""
    # Outside a clone, it would be mounted over those very objects.
    if view.git is None or view.git != view.git_entry or view.workspace == view.checkout:
        return view
    own, objects = scratch / OWN_GIT, view.git / "objects"
    top = str(view.git)
    shutil.copytree(
        top, own, symlinks=True, ignore=lambda folder, _: ["objects"] if folder == top else []
    )
    (own / "objects/info").mkdir(parents=True)
    (own / "objects/info/alternates").write_bytes(bytes(objects) + b"\n")
    with open(scratch / "home/.gitconfig", "a") as settings:
        settings.write("[user]\n\tname = Ferrum\n\temail = ferrum@localhost\n")
    readable = (*(path for path in view.readable if path != view.git), objects)
    return replace(view, git=None, git_entry=None, own_git=True, readable=readable)


def make_discreet(record: pb.JobRecord, grant: pb.Grant) -> None:
    """An agent holds keys, which can be in its arguments and in whatever it prints."""
    record.request.CopyFrom(pb.RunCommandRequest(argv=[grant.title], apply_changes=True))
    record.result.stdout = record.result.stderr = ""
    record.not_replayable = "it was a coding agent, whose network and login aren't lent again"
