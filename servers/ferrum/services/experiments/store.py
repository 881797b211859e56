"""Experiments and their trials. Each trial is committed as it ends, so that none is paid twice."""

from collections.abc import Sequence

from sqlalchemy import select

from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings
from ferrum.services.experiments.migrations import MIGRATIONS


class Store:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, "experiments", MIGRATIONS)

    async def add(
        self, state: pb.Experiment, plan: pb.StartExperimentRequest, repository: str, principal: str
    ) -> None:
        def write(transaction: Transaction) -> None:
            transaction.insert_if_new(
                transaction.tables["experiments"],
                id=state.id,
                repository=repository,
                principal=principal,
                time_us=state.started_at.ToMicroseconds(),
                plan=plan.SerializeToString(),
                state=_without_trials(state),
            )

        await self._database.write(write)

    async def save(self, state: pb.Experiment) -> None:
        """With its last trial."""
        stored, place = _without_trials(state), len(state.trials) - 1
        last = state.trials[place].SerializeToString() if state.trials else None

        def write(transaction: Transaction) -> None:
            experiments, trials = transaction.tables["experiments"], transaction.tables["trials"]
            transaction.sql.execute(
                experiments.update().filter_by(id=state.id).values(state=stored)
            )
            if last is not None:
                transaction.insert_if_new(trials, experiment=state.id, place=place, trial=last)

        await self._database.write(write)

    async def latest(
        self, repositories: Sequence[str], limit: int, before_us: int, **which: str
    ) -> list[pb.Experiment]:
        """Newest first, and without their trials."""

        def read(transaction: Transaction) -> list[pb.Experiment]:
            table = transaction.tables["experiments"]
            query = select(table.c.state).filter_by(**which).limit(limit)
            query = query.where(table.c.repository.in_(repositories))
            if before_us:
                query = query.where(table.c.time_us < before_us)
            found = transaction.sql.scalars(query.order_by(table.c.time_us.desc()))
            return [pb.Experiment.FromString(state) for state in found]

        return await self._database.read(read)

    async def trials(self, id: str) -> list[pb.Trial]:
        def read(transaction: Transaction) -> list[pb.Trial]:
            table = transaction.tables["trials"]
            query = select(table.c.trial).filter_by(experiment=id).order_by(table.c.place)
            return [pb.Trial.FromString(trial) for trial in transaction.sql.scalars(query)]

        return await self._database.read(read)

    async def plan(self, id: str) -> pb.StartExperimentRequest:
        """With the exercises as they were, whatever has become of the suite's file."""

        def read(transaction: Transaction) -> bytes:
            query = select(transaction.tables["experiments"].c.plan).filter_by(id=id)
            return bytes(transaction.sql.scalars(query).one())

        return pb.StartExperimentRequest.FromString(await self._database.read(read))

    def close(self) -> None:
        self._database.close()


def _without_trials(state: pb.Experiment) -> bytes:
    fields = {field.name: value for field, value in state.ListFields() if field.name != "trials"}
    return pb.Experiment(**fields).SerializeToString()
