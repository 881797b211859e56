"""A model's own Jinja template, which lays a conversation out as the model was trained on."""

import json
from datetime import date
from functools import cached_property
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ferrum.client.errors import InvalidArgumentError, PreconditionError
from ferrum.services.inference import actions
from ferrum.services.inference.engine import Prompt

# Some templates print the day. With the real one, a reply would change at midnight.
_TODAY = date(2026, 1, 1)


class ChatTemplate:
    """Renders prompts with thinking off. Raises PreconditionError for a broken template."""

    def __init__(self, source: str, *, bos_token: str, eos_token: str) -> None:
        # The template came with the model, so it is a stranger's code.
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            bos_token=bos_token,
            eos_token=eos_token,
            add_generation_prompt=True,
            enable_thinking=False,
            strftime_now=_TODAY.strftime,
            raise_exception=_refuse,
        )
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateError as error:
            raise PreconditionError(f"the model's chat template is not valid: {error}") from error

    def render(self, prompt: Prompt) -> str:
        """The text that the model continues."""
        messages = actions.messages(prompt)
        if messages[0]["role"] == "system" and not self._takes_system:
            system, first, *rest = messages
            if first["role"] == "user":
                messages = [_user(f"{system['content']}\n\n{first['content']}"), *rest]
            else:
                messages = [_user(system["content"]), first, *rest]
        return self._render(messages)

    @cached_property
    def _takes_system(self) -> bool:
        """False if it refuses or drops the system text, or moves it along to the latest turn.

        Mistral's do each of these, and the last would keep a conversation out of the cache.
        """
        system = {"role": "system", "content": "SYSTEM-TEXT"}
        reply = {"role": "assistant", "content": "ASSISTANT-TEXT"}
        try:
            text = self._render([system, _user("a"), reply, _user("b")])
        except (InvalidArgumentError, PreconditionError):
            return False
        return system["content"] in text.partition(reply["content"])[0]

    def _render(self, messages: list[actions.Message]) -> str:
        try:
            return self._template.render(messages=messages)
        except (jinja2.TemplateError, TypeError) as error:
            raise PreconditionError(f"the model's chat template failed: {error}") from error


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _user(text: str) -> actions.Message:
    return {"role": "user", "content": text}


def _to_json(value: object, **options: Any) -> str:
    # Jinja's own filter escapes for HTML.
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(reason: str) -> NoReturn:
    raise InvalidArgumentError(f"the model doesn't take this conversation: {reason}")
