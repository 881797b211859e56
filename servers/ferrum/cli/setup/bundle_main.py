"""A bundle's server/main.py. Its arguments are those of `ferrum mcp`, then `--` and the folders.

A manifest can't put `--root` before each of the folders that the user picks.
"""

import os
import sys

from ferrum.cli.main import main
from ferrum.core.settings import Settings

if __name__ == "__main__":
    split = sys.argv.index("--")
    # A setting that was left empty may arrive as its placeholder.
    picked = [folder for folder in sys.argv[split + 1 :] if not folder.startswith("${")]
    if os.environ.get("ANTHROPIC_API_KEY", "")[:2] in ("", "${"):
        os.environ.pop("ANTHROPIC_API_KEY", None)
    roots = [*picked, *Settings.load(os.environ).workspace_roots]
    main(["mcp", *sys.argv[1:split], *(f"--root={root}" for root in roots if root)], "ferrum")
