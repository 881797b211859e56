"""The metering servicer."""

from copy import copy
from functools import partial
from typing import TypeVar

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import CallContext, Channel, InvalidArgumentError, PermissionDeniedError
from ferrum.client.context import OPERATOR
from ferrum.core.database import Database, Transaction
from ferrum.core.paging import Page
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.services.metering import budgets, clock, ledger, prices, report, reservations
from ferrum.services.metering.labels import Labels, confinement, labels_of, principal_named
from ferrum.services.metering.migrations import MIGRATIONS
from ferrum.services.metering.projects import Projects
from ferrum.services.metering.usage import usage_of

_MAX_LABEL = 200

_ModelCall = TypeVar("_ModelCall", pb.RecordUsageRequest, pb.ReserveRequest)


class MeteringService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._store = Database(settings, "metering", MIGRATIONS)
        self._projects = Projects(self._store, settings.home)

    async def record_usage(
        self, request: pb.RecordUsageRequest, context: CallContext
    ) -> pb.RecordUsageResponse:
        call = ledger.Call(_tidied(request), usage_of(request), await self._defaults(context))
        charge = await self._store.read(call.charge)
        return await self._store.write(lambda t: ledger.record(t, call, charge))

    async def report_usage(
        self, request: pb.ReportUsageRequest, context: CallContext
    ) -> pb.ReportUsageResponse:
        selection = await self._selection(request, context)
        return await self._store.read(lambda t: report.report(t, selection, request.by))

    async def list_usage(
        self, request: pb.ListUsageRequest, context: CallContext
    ) -> pb.ListUsageResponse:
        selection = await self._selection(request, context)
        return await self._store.read(lambda t: report.latest(t, selection, Page.of(request, 50)))

    async def reserve(self, request: pb.ReserveRequest, context: CallContext) -> pb.ReserveResponse:
        request = _tidied(request)
        labels = labels_of(request).over(await self._defaults(context))
        claim = await self._store.read(lambda t: reservations.claim_for(t, labels, request))
        if claim is None:
            return pb.ReserveResponse()
        id = await self._store.write(lambda t: reservations.reserve(t, claim, request))
        return pb.ReserveResponse(reservation_id=id)

    async def renew_reservation(
        self, request: pb.RenewReservationRequest, context: CallContext
    ) -> pb.RenewReservationResponse:
        if id := request.reservation_id:
            seconds = request.lease_seconds
            await self._store.write(lambda t: reservations.renew(t, id, context.principal, seconds))
        return pb.RenewReservationResponse()

    async def release_reservation(
        self, request: pb.ReleaseReservationRequest, context: CallContext
    ) -> pb.ReleaseReservationResponse:
        if id := request.reservation_id:
            await self._store.write(lambda t: reservations.end(t, id, context.principal))
        return pb.ReleaseReservationResponse()

    async def set_budget(
        self, request: pb.SetBudgetRequest, context: CallContext
    ) -> pb.SetBudgetResponse:
        labels = await self._labels(request.labels, context)
        operator = OPERATOR in context.scopes
        if not operator and (not labels.run or labels.run != context.run_id):
            raise PermissionDeniedError(
                "a budget on anything but the caller's own run needs the operator scope; "
                "use `ferrum budget set`"
            )
        budget = budgets.wanted(labels, request)

        def put(transaction: Transaction) -> pb.Budget:
            budgets.put(transaction, budget, may_raise=operator)
            return reservations.standings(transaction, [budget])[0]

        return pb.SetBudgetResponse(budget=await self._store.write(put))

    async def remove_budget(
        self, request: pb.RemoveBudgetRequest, context: CallContext
    ) -> pb.RemoveBudgetResponse:
        which = await self._labels(request.labels, context), request.period, request.unit
        gone = await self._store.write(
            lambda t: reservations.standings(t, budgets.remove(t, *which))
        )
        return pb.RemoveBudgetResponse(budgets=gone)

    async def list_budgets(
        self, request: pb.ListBudgetsRequest, context: CallContext
    ) -> pb.ListBudgetsResponse:
        if request.HasField("binding"):
            call = (await self._labels(request.binding, context)).over(
                await self._defaults(context)
            )
            found = await self._store.read(
                lambda t: reservations.standings(t, budgets.covering(t, call, clock.now()))
            )
            return pb.ListBudgetsResponse(budgets=found)
        only, page = Labels(run=request.run, token=confinement(context)), Page.of(request, 50)
        shown, token = page.fill(
            await self._store.read(
                lambda t: reservations.standings(t, budgets.listed(t, only, page))
            )
        )
        return pb.ListBudgetsResponse(budgets=shown, next_page_token=token)

    async def set_price(
        self, request: pb.SetPriceRequest, context: CallContext
    ) -> pb.SetPriceResponse:
        price = await self._store.write(lambda t: prices.set_price(t, request.price))
        unpriced = await self._store.read(lambda t: ledger.count_unpriced(t, price))
        return pb.SetPriceResponse(price=price, unpriced_calls=unpriced)

    async def remove_price(
        self, request: pb.RemovePriceRequest, context: CallContext
    ) -> pb.RemovePriceResponse:
        await self._store.write(lambda t: prices.remove_price(t, request.provider, request.model))
        return pb.RemovePriceResponse()

    async def list_prices(
        self, request: pb.ListPricesRequest, context: CallContext
    ) -> pb.ListPricesResponse:
        return pb.ListPricesResponse(prices=await self._store.read(prices.list_prices))

    async def reprice(self, request: pb.RepriceRequest, context: CallContext) -> pb.RepriceResponse:
        response = pb.RepriceResponse()
        after: int | None = 0
        while after is not None:
            priced, after = await self._store.write(partial(ledger.reprice, after=after))
            response.priced_calls += priced
        response.unpriced_calls = await self._store.read(ledger.count_unpriced)
        return response

    async def aclose(self) -> None:
        self._store.close()

    async def _defaults(self, context: CallContext) -> Labels:
        if len(context.run_id) > _MAX_LABEL:
            raise InvalidArgumentError(f"a run's id has at most {_MAX_LABEL} characters")
        project = await self._projects.of(context)
        return Labels(run=context.run_id, project=project, token=context.principal)

    async def _labels(self, asked: pb.Labels, context: CallContext) -> Labels:
        """A token's are narrowed to itself, since it can claim any run as its own."""
        token, own = principal_named(asked.token), confinement(context)
        if own and token not in ("", own):
            raise PermissionDeniedError("only an operator's token can name another token")
        labels = labels_of(asked)._replace(token=token or own)
        if labels.project != ".":
            return labels
        if not (project := await self._projects.of(context)):
            raise InvalidArgumentError("the project `.` needs one workspace; give its name")
        return labels._replace(project=project)

    async def _selection(
        self, request: pb.ReportUsageRequest | pb.ListUsageRequest, context: CallContext
    ) -> report.Selection:
        return report.Selection(
            await self._labels(request.only, context),
            request.since.ToMicroseconds() if request.HasField("since") else clock.FIRST,
            request.until.ToMicroseconds() if request.HasField("until") else clock.LAST,
        )


def _tidied(request: _ModelCall) -> _ModelCall:
    tidy = copy(request)
    tidy.provider, tidy.model = request.provider.strip().lower(), request.model.strip()
    if tidy.project == ".":
        tidy.project = ""
    return tidy
