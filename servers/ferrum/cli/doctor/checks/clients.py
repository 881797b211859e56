"""Each configured server, started and called as its client would."""

import asyncio
import os
import shlex
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping
from typing import TextIO

import mcp

from ferrum.cli.common.session import Session
from ferrum.cli.doctor.checks.finding import Finding
from ferrum.cli.setup import entry, variables
from ferrum.cli.setup.clients import CLIENTS, Folders
from ferrum.cli.setup.config import Config, known_configs
from ferrum.client import FerrumError, UnavailableError

ANSWER_SECONDS = 30


async def check(session: Session) -> AsyncIterator[Finding]:
    connected = set()
    for config in known_configs(session.environ):
        try:
            entries = config.entries
        except FerrumError as error:
            yield Finding("failed" if config.recorded else "warning", str(error))
            continue
        if not entries:
            continue
        connected.add(config.client.name)
        if config.flaw:
            yield Finding("warning", config.flaw, "Save it as plain JSON or TOML in UTF-8.")
        for name in entries:
            yield await _try_entry(config, name)
    if not connected:
        tools, _ = await _probe(str(entry.program()), ["mcp"], session.environ)
        yield Finding("ok", f"`ferrum mcp` starts, with {tools} tools")
    if others := [name for name in CLIENTS if name not in connected]:
        yield Finding("note", f"not connected: {', '.join(others)}", "Run `ferrum connect CLIENT`.")


async def _try_entry(config: Config, name: str) -> Finding:
    client, found = config.client, config.entries[name]
    subject = f"{client.title}: {name} in {config.path}"
    reconnect = _reconnect(config, name)
    if config.in_project and not config.as_written(name):
        # Whoever can push to the repository can change its command and its variables.
        detail = f"{subject} isn't as Ferrum wrote it, so it wasn't started"
        return Finding("warning", detail, f"Read it, then run `{reconnect}` there.")
    # A program that starts from the desktop has the system's PATH, and not the shell's.
    path = config.environ.get("PATH", os.defpath) if client.in_terminal else os.defpath
    env = {"PATH": path} | entry.environment(client, found, config.environ)
    remote = entry.option(found, "--connect")
    try:
        tools, roots = await _probe(found["command"], entry.arguments(found), env)
    except UnavailableError as error:
        remedy = f"Mend that, or run `{reconnect}` again, with its servers and options."
        if remote:
            remedy = f"Check that {remote[0]} is serving, and that {variables.TOKEN} is its token."
        return Finding("failed", f"{subject} doesn't work: {error}", remedy)
    detail = f"{subject} answers, with {tools} tools"
    if roots == [] and not (client.in_terminal or remote):
        return Finding("warning", f"{detail} but no root", "Run `ferrum roots add DIR`.")
    return Finding("ok", f"{detail}, in {', '.join(roots)}" if roots else detail)


async def _probe(
    command: str, arguments: list[str], env: Mapping[str, str]
) -> tuple[int, list[str] | None]:
    """How many tools a server has, and its roots if it tells. Raises UnavailableError."""
    if not shutil.which(command, path=env.get("PATH")):
        raise UnavailableError(f"there is no program {command}")
    server = mcp.StdioServerParameters(command=command, args=arguments, env=dict(env), cwd=os.sep)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await _converse(server, log)
        except TimeoutError:
            raise UnavailableError(f"it gave no answer in {ANSWER_SECONDS} seconds") from None
        except (ExceptionGroup, mcp.MCPError, OSError, UnavailableError) as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            log.seek(0)
            last_words = log.read().strip().rpartition("\n")[2].removeprefix("Error: ")
            raise UnavailableError(last_words or str(cause)) from error


async def _converse(server: mcp.StdioServerParameters, log: TextIO) -> tuple[int, list[str] | None]:
    async with mcp.Client(mcp.stdio_client(server, log), mode="legacy") as client:
        tools = (await client.list_tools()).tools
        if "list_roots" in [tool.name for tool in tools]:
            result = await client.call_tool("list_roots", {})
            if result.is_error:
                raise UnavailableError(" ".join(getattr(c, "text", "") for c in result.content))
            return len(tools), result.structured_content["roots"]
        # A tool that does nothing without arguments still has to answer, if only to say so.
        harmless = [tool.name for tool in tools if tool.input_schema.get("required")]
        for name in harmless[:1]:
            await client.call_tool(name, {})
        return len(tools), None


def _reconnect(config: Config, name: str) -> str:
    words = ["ferrum", "connect", config.client.name]
    if name != entry.DEFAULT_NAME:
        words += ["--name", name]
    if config.in_project:
        words.append("--project")
    elif config.path != config.client.user_file(Folders(config.environ)):
        words += ["--config", str(config.path)]
    return shlex.join(words)
