"""Works an experiment's trials, each of them once however often it is resumed."""

import hashlib
from dataclasses import dataclass, replace

from ferrum.api.agent.v1 import agent_pb2 as agent
from ferrum.api.agent.v1.exercise_pb2 import Exercise
from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.client import Ferrum, UnavailableError
from ferrum.client.context import AGENT
from ferrum.services.experiments import teams
from ferrum.services.experiments.store import Store

_ATTEMPTS_TO_LEARN = 3


@dataclass(frozen=True)
class Setting:
    """An arm as it is worked."""

    arm: pb.Arm
    executor: agent.Executor
    namespaces: tuple[str, ...] = ("",)
    """Whose lessons it draws on. The empty one is the repository's."""

    def but(self, name: str, lessons: pb.Lessons.ValueType, *namespaces: str) -> "Setting":
        arm = pb.Arm()
        arm.CopyFrom(self.arm)
        arm.name, arm.lessons = name, lessons
        return Setting(arm, self.executor, namespaces)


class Bench:
    def __init__(
        self, ferrum: Ferrum, store: Store, plan: pb.StartExperimentRequest, state: pb.Experiment
    ) -> None:
        self.ferrum, self.plan, self.state, self._store = ferrum, plan, state, store
        self._done = {_key(trial) for trial in state.trials}
        self._hindered: set[str] = set()
        """The teams whose last trial, since the start or the resume, failed for its environment."""

    async def measure(
        self, setting: Setting, exercise: Exercise, round: int, *, reuse: bool = False
    ) -> None:
        """With `reuse`, an earlier trial that was given just the same stands for this one."""
        trial = pb.Trial(
            task=exercise.id, domain=exercise.domain, arm=setting.arm.name, round=round
        )
        await self._work(trial, setting, exercise, reuse=reuse)

    async def learn(self, setting: Setting, exercise: Exercise, round: int) -> None:
        trial = pb.Trial(task=exercise.id, domain=exercise.domain, arm="learning", round=round)
        trial.learning = True
        await self._work(trial, setting, exercise, reuse=False)

    async def take_over(self, trial: pb.Trial) -> None:
        if _key(trial) not in self._done:
            self._done.add(_key(trial))
            self.state.trials.append(trial)
            self.state.progress.done = len(self.state.trials)
            await self.save()

    async def save(self) -> None:
        await self._store.save(self.state)

    async def _work(
        self, trial: pb.Trial, setting: Setting, exercise: Exercise, *, reuse: bool
    ) -> None:
        if _key(trial) in self._done:
            return
        self.state.progress.message = f"{trial.arm}: {trial.task}"
        advice, lessons = await self._advice(setting, exercise)
        trial.lessons.extend(lessons)
        trial.advice = hashlib.sha256(advice.encode()).hexdigest()[:16]
        if reuse and (same := self._given_the_same(trial)):
            trial.status, trial.reason, trial.reused = same.status, same.reason, True
            cost = same.cost
        elif setting.arm.HasField("team"):
            side = "a" if trial.arm == self.plan.a.name else "b"
            namespace = f"{self.state.id}-{side}{trial.round}"
            await teams.work(
                agents(self.ferrum), setting.arm, exercise, self.plan.without, namespace, trial
            )
            self._pause_if_hindered_again(trial)
            cost = trial.cost
        else:
            attempts = _ATTEMPTS_TO_LEARN if trial.learning else self.plan.attempts or 1
            worked = await agents(self.ferrum).agent.work_exercise(
                exercise=exercise,
                terms=terms_of(setting.arm, attempts=attempts),
                advice=advice,
                lessons=trial.lessons,
                without=self.plan.without,
                arm=trial.arm,
                learn_in=self.state.namespace if trial.learning else "",
            )
            trial.status, trial.reason = worked.task.status, worked.task.reason[:500]
            self.state.notes.extend(note for note in worked.notes if note not in self.state.notes)
            cost = worked.task.spent.cost
        if cost:
            trial.cost = cost
        await self.take_over(trial)

    def _pause_if_hindered_again(self, trial: pb.Trial) -> None:
        """A team doesn't say whether its task is the cause, or an outage or a refused login."""
        if trial.failure != "environment":
            self._hindered.discard(trial.arm)
        elif trial.arm in self._hindered:
            raise UnavailableError(trial.reason)
        else:
            self._hindered.add(trial.arm)

    def _given_the_same(self, trial: pb.Trial) -> pb.Trial | None:
        earlier = (one for one in self.state.trials if one.status != agent.TASK_STATUS_BLOCKED)
        return next((o for o in earlier if (o.task, o.advice) == (trial.task, trial.advice)), None)

    async def _advice(self, setting: Setting, exercise: Exercise) -> tuple[str, list[str]]:
        arm = setting.arm
        parts, ids = [arm.instructions.strip()], []
        wanted = arm.lessons in (pb.LESSONS_FITTING, pb.LESSONS_IRRELEVANT)
        for namespace in setting.namespaces if wanted or arm.lesson_ids else ():
            found = await self.ferrum.learning.recall_lessons(
                task=exercise.text,
                paths=[*exercise.look_at, *exercise.tests][:200],
                domain=exercise.domain,
                rules_only=setting.executor.name == "steps",
                irrelevant=arm.lessons == pb.LESSONS_IRRELEVANT,
                ids=arm.lesson_ids,
                namespace=namespace,
            )
            parts.append(found.briefing)
            ids += [lesson.id for lesson in found.lessons]
        return "\n\n".join(filter(None, parts)), ids


def agents(ferrum: Ferrum) -> Ferrum:
    """Whoever starts or resumes an experiment has shown the right to its agents."""
    return ferrum.using(replace(ferrum.context, scopes=ferrum.context.scopes | {AGENT}))


def terms_of(arm: pb.Arm, *, attempts: int = 0, dry_run: bool = False) -> agent.StartRunRequest:
    return agent.StartRunRequest(
        agent=arm.agent,
        agent_command=arm.agent_command,
        model=arm.model,
        attempts=attempts,
        dry_run=dry_run,
    )


def _key(trial: pb.Trial) -> tuple[str, str, int]:
    return trial.task, trial.arm, trial.round
