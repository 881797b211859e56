"""What each kind of experiment tries, in which order, and what it concludes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Protocol

from ferrum.api.agent.v1 import agent_pb2 as agent
from ferrum.api.agent.v1.exercise_pb2 import EXERCISE_ROLE_LEARN, Exercise
from ferrum.api.evals.v1 import evals_pb2 as evals
from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.client import InvalidArgumentError, UnavailableError
from ferrum.services.experiments import teams
from ferrum.services.experiments.trials import Bench, Setting

NONE, LEARNED, IRRELEVANT = "no lessons", "learned lessons", "irrelevant lessons"
_EARLIER = "earlier lessons"
_MIN_TASKS, _MIN_PROBES = 6, 5


class Design(Protocol):
    def size(self) -> list[int]:
        """The most trials of each set-up. Raises InvalidArgumentError if no answer could come."""

    async def work(self, bench: Bench, settings: Sequence[Setting]) -> None: ...

    async def conclude(self, bench: Bench) -> None:
        """From the trials that there are."""


class Compare:
    def __init__(self, plan: pb.StartExperimentRequest) -> None:
        self._tasks, self._repeats = _probes(plan.exercises), plan.repeats or 1

    def size(self) -> list[int]:
        if len(self._tasks) < _MIN_TASKS:
            raise InvalidArgumentError(
                f"a comparison needs {_MIN_TASKS} tasks, and the suite has {len(self._tasks)}; "
                "add some, as by `ferrum eval suite from-git --force` with a greater --last",
                field="suite",
            )
        return [len(self._tasks) * self._repeats] * 2

    async def work(self, bench: Bench, settings: Sequence[Setting]) -> None:
        """Pair by pair, so that a spent budget leaves whole pairs. They take turns to go first."""
        for round in range(1, self._repeats + 1):
            for number, exercise in enumerate(self._tasks):
                for setting in settings if (number + round) % 2 else reversed(settings):
                    await bench.measure(setting, exercise, round)

    async def conclude(self, bench: Bench) -> None:
        a, b = bench.plan.a.name, bench.plan.b.name
        await _compare(bench, a, b, bench.state.trials)


class Continual:
    def __init__(self, plan: pb.StartExperimentRequest) -> None:
        self._probes, self._control = _probes(plan.exercises), plan.control
        self._to_learn = [one for one in plan.exercises if one.role == EXERCISE_ROLE_LEARN]
        self.domains = list(dict.fromkeys(one.domain for one in plan.exercises))

    def size(self) -> list[int]:
        probes = Counter(exercise.domain for exercise in self._probes)
        taught = {exercise.domain for exercise in self._to_learn}
        lacking = [d for d in self.domains if probes[d] < _MIN_PROBES or d not in taught]
        if lacking or len(self.domains) < 2:
            raise InvalidArgumentError(
                f"a continual experiment needs two domains or more, each with a task whose `role` "
                f"is `learn` and {_MIN_PROBES} probes"
                + (f"; {lacking[0]!r} lacks those" if lacking else ""),
                field="suite",
            )
        # The probes are tried at the start, after each domain, and once more for the control.
        rounds = 1 + len(self.domains) + int(self._control)
        return [len(self._to_learn) + len(self._probes) * rounds]

    async def work(self, bench: Bench, settings: Sequence[Setting]) -> None:
        setting, state = settings[0], bench.state
        learner = setting.but(LEARNED, pb.LESSONS_FITTING, state.namespace)
        await self._probe(bench, setting.but(NONE, pb.LESSONS_NONE), 0)
        for round, domain in enumerate(self.domains, start=1):
            for exercise in (one for one in self._to_learn if one.domain == domain):
                await bench.learn(learner, exercise, round)
            if state.dreams < round:
                await _dream(bench, setting, domain)
            await self._probe(bench, learner, round)
        if self._control:
            control = setting.but(IRRELEVANT, pb.LESSONS_IRRELEVANT, state.namespace)
            await self._probe(bench, control, len(self.domains))

    async def conclude(self, bench: Bench) -> None:
        last, state = len(self.domains), bench.state
        ends = [one for one in state.trials if one.round in (0, last) and not one.learning]
        for a, b in ((NONE, LEARNED), (NONE, IRRELEVANT), (IRRELEVANT, LEARNED)):
            if {a, b} <= {trial.arm for trial in ends}:
                await _compare(bench, a, b, ends)
        if sum(trial.arm == LEARNED for trial in ends) < len(self._probes):
            return
        try:
            matrix = self._matrix(state.trials)
            stored = await bench.ferrum.evals.record_transfer(matrix=matrix, experiment=state.id)
        except InvalidArgumentError as error:
            state.notes.append(f"There are no transfer figures: {error}")
        else:
            state.matrix.CopyFrom(matrix)
            state.transfer.CopyFrom(stored.figures)

    async def _probe(self, bench: Bench, setting: Setting, round: int) -> None:
        for exercise in self._probes:
            await bench.measure(setting, exercise, round, reuse=True)

    def _matrix(self, trials: Iterable[pb.Trial]) -> evals.ComputeTransferRequest:
        """A probe that was blocked in any round is left out of all."""
        by_task = defaultdict(list)
        for trial in (one for one in trials if one.arm in (NONE, LEARNED)):
            by_task[trial.task].append(trial)
        matrix, columns = evals.ComputeTransferRequest(), []
        for number, domain in enumerate(self.domains, start=1):
            probes = [
                [float(trial.status == agent.TASK_STATUS_VERIFIED) for trial in rounds]
                for rounds in by_task.values()
                if rounds[0].domain == domain
                if all(trial.status != agent.TASK_STATUS_BLOCKED for trial in rounds)
            ]
            if len(probes) < _MIN_PROBES:
                raise InvalidArgumentError(f"only {len(probes)} probes of {domain} could be worked")
            for baseline, *scores in probes:
                matrix.outcomes.add(domain=number, baseline=baseline, scores=scores)
            columns.append([fmean(scores) for scores in zip(*probes, strict=True)])
        baseline_row, *rows = zip(*columns, strict=True)
        matrix.baseline.extend(baseline_row)
        matrix.rows.extend(evals.TransferRow(scores=row) for row in rows)
        return matrix


class Reprobe(Continual):
    """Its bench begins with the trials of the experiment that it repeats."""

    def size(self) -> list[int]:
        return [len(self._probes)]

    async def work(self, bench: Bench, settings: Sequence[Setting]) -> None:
        setting = settings[0].but(LEARNED, pb.LESSONS_FITTING, bench.state.namespace, "")
        await self._probe(bench, setting, len(self.domains))

    def inherited(self, trials: Iterable[pb.Trial]) -> list[pb.Trial]:
        """The old last row moves to a round of its own, where it serves only to be reused."""
        kept = [trial for trial in trials if trial.arm not in (IRRELEVANT, _EARLIER)]
        for trial in kept:
            if (trial.arm, trial.round) == (LEARNED, len(self.domains)):
                trial.arm = _EARLIER
        return kept


def design_of(plan: pb.StartExperimentRequest) -> Design:
    if plan.design == pb.DESIGN_COMPARE:
        return Compare(plan)
    return Continual(plan) if plan.design == pb.DESIGN_CONTINUAL else Reprobe(plan)


def _probes(exercises: Iterable[Exercise]) -> list[Exercise]:
    return [exercise for exercise in exercises if exercise.role != EXERCISE_ROLE_LEARN]


async def _dream(bench: Bench, setting: Setting, domain: str) -> None:
    """An outside agent's model is its own, so then the caller's model for reflection dreams."""
    state, executor = bench.state, setting.executor
    state.progress.message = f"dreaming of {domain}"
    dreamt = await bench.ferrum.learning.dream(
        model="" if executor.program else executor.model,
        run_id=state.id,
        episodes=200,
        namespace=state.namespace,
    )
    if hindrance := dreamt.report.hindrance:  # or the probes would measure half a dream
        raise UnavailableError(hindrance)
    said = (dreamt.report.summary, *dreamt.report.notes)
    state.notes.extend(f"After {domain}: {one}" for one in said)  # a resume keeps these
    state.dreams += 1
    await bench.save()


async def _compare(bench: Bench, a: str, b: str, trials: Sequence[pb.Trial]) -> None:
    def setup(arm: str) -> evals.Setup:
        return evals.Setup(trials=[_scored(trial) for trial in trials if trial.arm == arm])

    result = await bench.ferrum.evals.compare_setups(a=setup(a), b=setup(b))
    bench.state.comparisons.add(a=a, b=b, result=result, teams=teams.figures([a, b], trials))


def _scored(trial: pb.Trial) -> evals.Trial:
    return evals.Trial(
        task=trial.task,
        solved=trial.status == agent.TASK_STATUS_VERIFIED,
        infrastructure_failed=trial.status == agent.TASK_STATUS_BLOCKED,
        cost=trial.cost or None,
    )
