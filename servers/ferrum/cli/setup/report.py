"""Carries out a command's changes, or only shows them, and tells the user."""

from dataclasses import dataclass, field
from typing import Any

import click

from ferrum.cli.common.json_output import print_json
from ferrum.cli.setup.config import Config
from ferrum.cli.setup.files import Change
from ferrum.cli.setup.variables import hide_secrets

dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Show what would change, and change nothing."
)


@dataclass
class Report:
    dry_run: bool
    as_json: bool
    changes: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def change(self, change: Change) -> bool:
        """Make a change. False if the file is so already."""
        if not change.needed:
            return False
        backup = None if self.dry_run else change.apply()
        file, diff = (
            change.file.path,
            hide_secrets(change.diff, change.file.text, change.text or ""),
        )
        self.changes.append({"file": str(file), "backup": backup and str(backup), "diff": diff})
        self._say(diff.removesuffix("\n"))
        if not self.dry_run:
            done = "Removed" if change.text is None else "Wrote"
            self._say(f"{done} {file}" + (f" (backup: {backup})" if backup else ""))
        return True

    def set_servers(self, config: Config, servers: dict[str, Any]) -> bool:
        """Give a client these servers. False if it has them already."""
        change, record = config.changes(servers)
        changed = self.change(change)
        if record.needed and not self.dry_run:
            record.apply()
        return changed

    def note(self, text: str) -> None:
        self.notes.append(text)
        self._say(text)

    def next_step(self, text: str) -> None:
        """A note that holds only once the changes are made."""
        if not self.dry_run:
            self.note(text)

    def finish(self, **facts: object) -> None:
        if self.as_json:
            summary = {"dry_run": self.dry_run, "changes": self.changes, "notes": self.notes}
            print_json(summary | facts)
        elif self.dry_run:
            click.echo("This was a dry run: nothing has changed.")

    def _say(self, text: str) -> None:
        if not self.as_json:
            click.echo(text)
