"""A conversation on the terminal."""

import asyncio
import sys
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

import click

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.api.inference.v1.inference_client import InferenceClient
from ferrum.cli.common.inputs import standard_input
from ferrum.cli.common.interrupts import interruptible, on_interrupt
from ferrum.cli.common.output import say
from ferrum.cli.model import view
from ferrum.client import FerrumError, InvalidArgumentError
from ferrum.client.errors import UnavailableError

_MAX_PIPED_MIB = 2


@dataclass
class Chat:
    inference: InferenceClient
    model: str
    system: str
    max_tokens: int | None
    temperature: float | None
    messages: list[pb.Message] = field(default_factory=list)

    async def converse(self) -> None:
        with suppress(ImportError):
            import readline  # noqa: F401  Importing it gives `input` editing and history.
        say(["Ctrl-C stops a reply, /new starts afresh, and Ctrl-D or /exit ends."], err=True)
        while (line := _read_line()) not in (None, "/exit", "/quit"):
            if line == "/new":
                self.messages.clear()
            elif line:
                await self._take_turn(line)

    async def answer(self, text: str, *, shown: bool = True) -> pb.GenerateResponse:
        """The turn joins the conversation only if its reply comes to an end."""
        question = pb.Message(role=pb.ROLE_USER, content=_unicode(text))
        pieces = self.inference.stream_generation(
            model=self.model,
            system=_unicode(self.system),
            messages=[*self.messages, question],
            max_tokens=self.max_tokens,
            temperature=self.temperature,
        )
        reply = None
        with view.typing() as write:
            async with aclosing(pieces):
                async for piece in pieces:
                    write(piece.text if shown else "")
                    reply = piece.reply if piece.HasField("reply") else None
        if reply is None:
            raise UnavailableError("the reply broke off; try again")
        say(view.about(reply), err=True)
        if reply.text.strip():
            self.messages += [question, pb.Message(role=pb.ROLE_ASSISTANT, content=reply.text)]
        return reply

    async def _take_turn(self, line: str) -> None:
        loop, turn = asyncio.get_running_loop(), asyncio.create_task(self.answer(line))
        with on_interrupt(lambda *_: loop.call_soon_threadsafe(turn.cancel)):
            await asyncio.wait([turn])
        try:
            turn.result()
        except asyncio.CancelledError:
            say(["Stopped. This turn is left out of the conversation."], err=True)
        except FerrumError as error:
            too_long = error.reason == "context" and self.messages
            remedy = " (/new forgets the earlier turns)" if too_long else ""
            say([f"Error: {error}{remedy}"], err=True)


def first_message(prompt: str) -> str:
    """What was piped in, and then the prompt."""
    piped = "" if sys.stdin.isatty() else standard_input(_MAX_PIPED_MIB)
    parts = [piped.replace("\r\n", "\n").rstrip(), prompt]
    if not (message := "\n\n".join(filter(str.strip, parts))):
        raise InvalidArgumentError("there is nothing to ask; give a prompt, or pipe one in")
    return message


def _read_line() -> str | None:
    """None at the end of input. Nothing else runs meanwhile, so it may block the loop."""
    try:
        with interruptible():
            if sys.stdout.isatty():
                return input("> ").strip()
            click.echo("> ", err=True, nl=False)
            return input().strip()
    except (EOFError, KeyboardInterrupt) as error:
        click.echo(err=True)
        return None if isinstance(error, EOFError) else ""


def _unicode(text: str) -> str:
    """Bytes that weren't valid in the terminal's encoding can't be sent as they are."""
    return text.encode(errors="surrogateescape").decode(errors="replace")
