"""Where each shell finds Ferrum's completion."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from ferrum.cli.setup.clients import Folders
from ferrum.cli.setup.files import Change, TextFile
from ferrum.core.settings import user_file

SHELLS = ("bash", "zsh", "fish")

_MARK = "# ferrum completion"
_OUR_LINE = re.compile(rf"^.* {_MARK}\r?(\n|\Z)", re.MULTILINE)
# Click's script calls compdef, which exists only once compinit has run.
_ZSH_START = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }\n"


def install(shell: str, script: str, environ: Mapping[str, str]) -> list[Change]:
    """The script goes in a file, so that starting a shell doesn't start Python."""
    file = _script_file(shell, environ)
    changes = [Change(TextFile.read(file), (_ZSH_START if shell == "zsh" else "") + script)]
    if start_up := _start_up_file(shell, environ):
        quoted = shlex.quote(str(file))
        line = f"if [ -r {quoted} ]; then . {quoted}; fi {_MARK}\n"
        text = start_up.text
        if line not in text:
            text = _OUR_LINE.sub("", text)
            text += line if text[-1:] in ("", "\n") else f"\n{line}"
        changes.append(Change(start_up, text, start_up.path.parent))
    return changes


def uninstall(shell: str, environ: Mapping[str, str]) -> list[Change]:
    changes = [Change(TextFile.read(_script_file(shell, environ)), None)]
    if (start_up := _start_up_file(shell, environ)) and _OUR_LINE.search(start_up.text):
        rest = _OUR_LINE.sub("", start_up.text)
        if rest or start_up.path.is_symlink():
            return [*changes, Change(start_up, rest, start_up.path.parent)]
        changes.append(Change(start_up, None))
    return changes


def _script_file(shell: str, environ: Mapping[str, str]) -> Path:
    if shell == "fish":
        return Folders(environ).xdg_config / "fish/completions/ferrum.fish"
    return user_file(environ).with_name(f"completion.{shell}")


def _start_up_file(shell: str, environ: Mapping[str, str]) -> TextFile | None:
    folders = Folders(environ)
    files = {
        "bash": folders.home / ".bashrc",
        "zsh": folders.named("ZDOTDIR", folders.home) / ".zshrc",
    }
    return TextFile.read(files[shell]) if shell in files else None
