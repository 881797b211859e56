"""An .mcpb bundle, which Claude Desktop installs as an extension.

It starts the installation that wrote it, so it installs nothing at launch and is for this machine.
"""

import io
import json
import os
import sys
import zipfile
from importlib import resources
from typing import Any

from ferrum.cli.setup import variables
from ferrum.cli.setup.entry import Choice
from ferrum.client.errors import InvalidArgumentError
from ferrum.client.version import version
from ferrum.host.catalogue import Catalogue

ASKED_FOR = "ANTHROPIC_API_KEY"
"""The one secret that Claude Desktop asks for, and keeps in the system's key store."""

_ENTRY_POINT = "server/main.py"


def pack(choice: Choice) -> bytes:
    launcher = resources.files(__package__).joinpath("bundle_main.py").read_bytes()
    try:
        manifest = json.dumps(_manifest(choice), indent=2, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentError("a folder's name is not UTF-8; rename it") from error
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("manifest.json", manifest)
        archive.writestr(_ENTRY_POINT, launcher)
    return packed.getvalue()


def _manifest(choice: Choice) -> dict[str, Any]:
    catalogue = Catalogue.of(choice.servers) if choice.servers else Catalogue.everyday()
    arguments = [
        *choice.servers,
        *(["--env-file", str(choice.env_file)] if choice.env_file else []),
    ]
    env = {"PATH": os.pathsep.join(variables.search_path(choice.environ)), **choice.written}
    return {
        "manifest_version": "0.3",
        "name": "ferrum",
        "display_name": "Ferrum",
        "version": version(),
        "description": "Read, edit, test and commit code in folders of your choice.",
        "author": {"name": "Ferrum"},
        "server": {
            "type": "python",
            "entry_point": _ENTRY_POINT,
            "mcp_config": {
                "command": sys.executable,
                "args": [
                    *("-P", f"${{__dirname}}/{_ENTRY_POINT}", *arguments),
                    *("--", "${user_config.folders}"),
                ],
                "env": env | {ASKED_FOR: "${user_config.anthropic_api_key}"},
            },
        },
        "tools": [{"name": name} for name in catalogue.tools],
        "tools_generated": True,
        "compatibility": {"platforms": [sys.platform]},
        "user_config": {
            "folders": {
                "type": "directory",
                "title": "Folders",
                "description": "Where Ferrum may work, besides those of `ferrum roots`.",
                "multiple": True,
                "default": [str(root) for root in choice.roots],
            },
            "anthropic_api_key": {
                "type": "string",
                "title": "Anthropic API key",
                "description": "Only for tasks that Ferrum works with a hosted model.",
                "sensitive": True,
                "default": "",
            },
        },
    }
