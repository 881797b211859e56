"""`ferrum allow`."""

import os

import click

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import say
from ferrum.cli.common.session import Session, with_session
from ferrum.client import Ferrum, to_json
from ferrum.services.runner.limits import readable_size

_PATH = click.Path()


@click.command("allow")
@click.argument("folder", required=False, metavar="[DIR]", type=click.Path(file_okay=False))
@click.option("--network", is_flag=True, help="The network, this machine's own servers included.")
@click.option("--env", "variables", multiple=True, metavar="NAME", help="A variable of yours.")
@click.option("--read", "readable", multiple=True, type=_PATH, help="A file or folder to read.")
@click.option("--write", "writable", multiple=True, type=_PATH, help="One to change directly.")
@click.option("--revoke", is_flag=True, help="Take back what is named, or else everything.")
@json_option
@with_session
async def command(
    session: Session,
    folder: str | None,
    network: bool,
    variables: tuple[str, ...],
    readable: tuple[str, ...],
    writable: tuple[str, ...],
    revoke: bool,
    as_json: bool,
) -> int:
    """Let the jobs of the repository in DIR have more than the default, and show its policy.

    DIR is the working folder by default. With no option, this only shows. --env, --read and --write
    can be repeated.

    \b
    ferrum allow --network --env DATABASE_URL --read ~/.cargo
    """
    allowance = pb.Allowance(
        network=network,
        variables=variables,
        readable=map(_absolute, readable),
        writable=map(_absolute, writable),
    )
    context = session.operator([folder or session.working_folder()])
    async with session.host() as host:
        runner = Ferrum(host, context).runner
        if revoke or allowance != pb.Allowance():
            await runner.allow(allowance=allowance, revoke=revoke)
        policy = await runner.get_policy()
    remains = revoke and _remains(allowance, policy.allowed)
    if remains:
        say(
            ["Some of that is still granted, to a folder above this one or to every job."], err=True
        )
    if as_json:
        print_json(to_json(policy))
        return int(remains)
    say([f"Jobs in {context.roots[0]}:", *_terms(policy), f"The policy is in {policy.file}."])
    if variables and not revoke:
        say(["Values come from each caller's environment. Restart MCP clients that are running."])
    return int(remains)


def _remains(revoked: pb.Allowance, left: pb.Allowance) -> bool:
    if revoked == pb.Allowance():
        return left != revoked
    lists = ("variables", "readable", "writable")
    shared = any(set(getattr(revoked, name)) & set(getattr(left, name)) for name in lists)
    return shared or (revoked.network and left.network)


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _terms(policy: pb.GetPolicyResponse) -> list[str]:
    limits = [
        f"{rule} {value:,}"
        if rule in ("max_seconds", "max_processes")
        else f"{rule} {readable_size(value)}"
        for rule, value in sorted(policy.limits.items())
    ]
    terms = {
        "network": ["on" if policy.allowed.network else "off"],
        "variables": policy.allowed.variables,
        "readable": policy.allowed.readable,
        "writable": policy.allowed.writable,
        "allowed commands": policy.allowed_commands,
        "denied commands": policy.denied_commands,
        "sandbox": [policy.sandbox] if policy.sandbox else [],
        "limits": limits,
    }
    return [f"  {name:18}{', '.join(values)}" for name, values in terms.items() if values]
