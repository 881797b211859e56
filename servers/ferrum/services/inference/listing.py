"""Which models a caller has, and what each of them needs."""

from contextlib import suppress

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import CallContext, FerrumError
from ferrum.services.inference import hosted, names
from ferrum.services.inference.engine import MAX_LOCAL_CONTEXT
from ferrum.services.inference.library import Library
from ferrum.services.inference.local import LocalModels
from ferrum.services.inference.routes import Routes


class Listing:
    def __init__(self, library: Library, local: LocalModels) -> None:
        self._library = library
        self._local = local

    async def models(self, routes: Routes, context: CallContext) -> pb.ListModelsResponse:
        """Those that are pulled, or configured and ready, and that the caller may use."""
        models: dict[str, pb.Model] = {}
        for kept in await self._library.list():
            with suppress(FerrumError):
                name = routes.permitted(str(kept.model))
                models[name] = pb.Model(
                    name=name,
                    tier=kept.tier,
                    disk_bytes=kept.disk_bytes,
                    loaded=self._local.loaded(kept.model),
                )
        for name in set(routes.configured()) - models.keys():
            with suppress(FerrumError):
                # One that isn't pulled isn't ready, and describing it would ask the hub.
                if isinstance(model := names.parse(name), names.HubModel):
                    continue
                if (found := await self.describe(model, context)).ready:
                    ready = pb.Model(name=found.model, tier=found.tier, hosted=found.hosted)
                    models.setdefault(found.model, ready)
        return pb.ListModelsResponse(
            models=[models[name] for name in sorted(models)],
            routes=[pb.Route(purpose=one, models=routes.of(one)) for one in pb.Purpose.values()],
        )

    async def describe(self, model: names.Model, context: CallContext) -> pb.DescribeModelResponse:
        if isinstance(model, names.HostedModel):
            host = hosted.connect(model, context.providers)
            return pb.DescribeModelResponse(
                model=str(model),
                ready=True,
                hosted=True,
                tier=host.tier,
                context_tokens=host.context_tokens,
            )
        if isinstance(model, names.StandIn):
            return pb.DescribeModelResponse(
                model=str(model), ready=True, tier=names.STAND_IN, context_tokens=MAX_LOCAL_CONTEXT
            )
        plan = await self._library.plan(model)
        return pb.DescribeModelResponse(
            model=str(model),
            ready=plan.ready,
            tier=plan.tier,
            context_tokens=plan.context_tokens,
            download_bytes=plan.download_bytes,
            disk_bytes=plan.disk_bytes,
        )
