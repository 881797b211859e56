"""The source files of a task, as the model's replies have left them in the clone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ferrum.client import Ferrum, InvalidArgumentError, NotFoundError, PreconditionError
from ferrum.services.agent.executors.steps import replies
from ferrum.services.agent.executors.steps.briefing import SourceFile, read_text
from ferrum.services.agent.mentions import names_in
from ferrum.services.agent.task_list import Task


class Draft:
    def __init__(self, ferrum: Ferrum, task: Task, files: Sequence[SourceFile]) -> None:
        self._ferrum = ferrum
        self._words = names_in(task.text)
        self._files = files
        self._originals = [replace(file) for file in files]

    @property
    def texts(self) -> dict[str, str]:
        return {file.path: file.text for file in self._files}

    async def apply(self, reply: str) -> None:
        """Raises UnusableReplyError, and then changes nothing."""
        if (patch := replies.patch_in(reply, self._files)) is None:
            await self.write(replies.edits(reply, self._files, self._words))
            return
        try:
            await self._ferrum.coding.apply_patch(patch=patch)
        except (InvalidArgumentError, NotFoundError, PreconditionError) as error:
            raise replies.UnusableReplyError(f"The diff was refused: {error}") from error
        for file in self._files:
            file.text = await read_text(self._ferrum, file.path) or ""

    def alone(self, reply: str) -> dict[str, str]:
        """The texts as they would be had `reply` been the only one, where that can be told."""
        try:
            edits = replies.edits(reply, self._originals, self._words)
        except replies.UnusableReplyError:
            return self.texts
        return self.texts | {old.path: old.text for old in self._originals if old.text} | edits

    async def write(self, texts: Mapping[str, str]) -> None:
        for file in self._files:
            if texts.get(file.path, file.text) != file.text:
                await self._ferrum.coding.write_file(path=file.path, content=texts[file.path])
                file.text = texts[file.path]
