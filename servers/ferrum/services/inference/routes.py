"""Which models a call tries, and in what order. Only a model that someone named is hosted."""

import os
from collections.abc import Callable
from pathlib import Path

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import CallContext, FerrumError, PermissionDeniedError
from ferrum.core.settings import Settings
from ferrum.services.inference import hosted, names

DEFAULT_ANTHROPIC_MODEL = "claude-sonnet-4-6"

_CHEAP = (pb.PURPOSE_FILES, pb.PURPOSE_SUMMARY)
_STRONG = (pb.PURPOSE_CODE, pb.PURPOSE_REFLECTION)


def purpose_name(purpose: pb.Purpose.ValueType) -> str:
    return pb.Purpose.Name(purpose).removeprefix("PURPOSE_").lower() if purpose else ""


class Routes:
    """One caller's. Its own settings come before those that the daemon read."""

    def __init__(
        self, settings: Settings, context: CallContext, is_ready: Callable[[names.HubModel], bool]
    ) -> None:
        self._context = context
        self._is_ready = is_ready
        self._model = context.model or settings.model or names.DEFAULT
        self._routing = {**settings.routing, **context.routing}

    def chain(self, requested: str, purpose: pb.Purpose.ValueType, *fallbacks: str) -> list[str]:
        """A model that the request names is tried alone, but for the request's own fallbacks."""
        first = [self.permitted(requested)] if requested.strip() else self.of(purpose)
        return list(dict.fromkeys([*first, *map(self.permitted, filter(str.strip, fallbacks))]))

    def of(self, purpose: pb.Purpose.ValueType) -> list[str]:
        chain = self._listed(f"ROUTE_{purpose_name(purpose).upper()}") or self._default(purpose)
        return list(dict.fromkeys(map(self._expanded, chain)))

    def configured(self) -> list[str]:
        return sorted({name for purpose in pb.Purpose.values() for name in self.of(purpose)})

    def permitted(self, requested: str) -> str:
        name = self._expanded(requested.strip())
        if (
            self._context.principal != "local"
            and os.path.isabs(name)
            and name not in self.configured()
            and not self._context.reaches(Path(os.path.realpath(name)))
        ):
            raise PermissionDeniedError(f"the model {name} is outside this token's roots")
        return name

    def _default(self, purpose: pb.Purpose.ValueType) -> list[str]:
        model, fallbacks = self._expanded(self._model), self._listed("FALLBACK_MODELS")
        if purpose in _STRONG and self._listed("ANTHROPIC_MODEL") and self._is_local(model):
            return ["anthropic", model, *fallbacks]
        if purpose in _CHEAP and not self._is_local(model):
            local = [name for name in fallbacks if self._is_local(self._expanded(name))]
            # Someone who chose a hosted model hasn't asked for a download of gigabytes.
            if not local and self._is_ready(names.HubModel(names.DEFAULT)):
                local = [names.DEFAULT]
            return [*local, model, *fallbacks]
        return [model, *fallbacks]

    def _is_local(self, name: str) -> bool:
        """An Ollama on this machine counts."""
        try:
            model = names.parse(name)
        except FerrumError:
            return True
        return not isinstance(model, names.HostedModel) or hosted.is_local(
            model, self._context.providers
        )

    def _expanded(self, name: str) -> str:
        if name.lower() not in ("anthropic", "claude"):
            return name
        id = next(iter(self._listed("ANTHROPIC_MODEL")), DEFAULT_ANTHROPIC_MODEL)
        return str(names.HostedModel("anthropic", id.removeprefix("anthropic/")))

    def _listed(self, setting: str) -> list[str]:
        listed = self._routing.get(f"FERRUM_{setting}", "").split(",")
        return [name.strip() for name in listed if name.strip()]
