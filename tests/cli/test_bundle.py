import asyncio
import json
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.support import PROGRAMS, require_installed, write_files

# The library with which Claude Desktop turns a manifest and the user's settings into a command.
RESOLVE = """
const [library, extensionPath, settings] = process.argv.slice(1);
const { getMcpConfigForManifest } = await import(library);
const manifest = JSON.parse(fs.readFileSync(`${extensionPath}/manifest.json`));
const options = { manifest, extensionPath, systemDirs: {}, pathSeparator: "/" };
const config = await getMcpConfigForManifest({ ...options, userConfig: JSON.parse(settings) });
console.log(JSON.stringify(config));
"""


@pytest.mark.long
def test_the_bundle_is_valid_and_starts_as_its_manifest_says(cli, environ, workspace, tmp_path):
    def run(*argv):
        env = environ | {"PATH": f"{PROGRAMS}:{environ['PATH']}"}
        done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    async def start(settings):
        library = Path(mcpb).resolve().parents[1] / "shared/config.js"
        config = json.loads(run("node", "-e", RESOLVE, library, unpacked, json.dumps(settings)))
        config["env"]["HOME"] = environ["HOME"]
        async with Client(StdioServerParameters(**config, cwd="/"), mode="legacy") as client:
            tools = [{"name": tool.name} for tool in (await client.list_tools()).tools]
            return tools, (await client.call_tool("list_roots", {})).structured_content["roots"]

    mcpb, unpacked = require_installed("mcpb"), tmp_path / "an extension"
    picked = [str(workspace / name) for name in ("a", "b c")]
    write_files(workspace, {"a/x": "", "b c/x": ""})
    cli("bundle", "coding", ANTHROPIC_API_KEY="hush")
    cli("roots", "add", ".")
    run(mcpb, "unpack", workspace / "ferrum.mcpb", unpacked)
    manifest = (unpacked / "manifest.json").read_text()
    assert "validation passes" in run(mcpb, "validate", unpacked / "manifest.json")
    assert "hush" not in manifest
    assert asyncio.run(start({})) == (json.loads(manifest)["tools"], [str(workspace)])
    assert asyncio.run(start({"folders": picked}))[1] == [*picked, str(workspace)]


@pytest.mark.parametrize(
    ("output", "message"), [("notes.txt", "is not a bundle"), ("absent/a.mcpb", "does not exist")]
)
def test_only_a_bundle_is_written_over(cli, workspace, output, message):
    write_files(workspace, {"notes.txt": "mine"})
    cli("bundle")
    cli("bundle")
    assert message in cli("bundle", "-o", output, code=2).stderr
    assert (workspace / "notes.txt").read_text() == "mine"
