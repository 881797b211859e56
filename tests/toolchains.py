"""Node.js, Jest, Vitest and Go from scripts/programs, as a project has them."""

import json
import os
import shutil
from pathlib import Path

from tests.support import PROGRAMS, require_installed

NODE_TEST = "const { test, describe } = require('node:test'), assert = require('node:assert');\n"


def path_with(*programs):
    for name in programs:
        require_installed(name)
    return f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"


def package_json(test=None, **fields):
    return json.dumps(({"scripts": {"test": test}} if test else {}) | fields, indent=2)


def install(tool, project):
    """Put Jest or Vitest in a project's node_modules, by hard links where that can be done."""
    program = Path(require_installed(tool)).resolve()
    source, modules = PROGRAMS.parent / "lib/node_modules", project / "node_modules"
    (modules / ".bin").mkdir(parents=True, exist_ok=True)
    linkable = os.stat(source).st_dev == os.stat(modules).st_dev
    copy = os.link if linkable else shutil.copy
    shutil.copytree(source / tool, modules / tool, symlinks=True, copy_function=copy)
    (modules / ".bin" / tool).symlink_to(".." / program.relative_to(source.resolve()))
