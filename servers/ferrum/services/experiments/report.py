"""A repository's experiments and learning curves, as one page that loads and runs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from statistics import fmean

from jinja2 import Environment, StrictUndefined

from ferrum.api.evals.v1.evals_pb2 import Selection
from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.client import Ferrum, to_json

_ROWS, _WINDOW = 1000, 10


@dataclass(frozen=True)
class _Curve:
    name: str
    scores: Sequence[float]


async def page(ferrum: Ferrum, experiments: Sequence[pb.Experiment]) -> str:
    rows = await ferrum.evals.query_performance(only=Selection(probe=False), limit=_ROWS)
    rewards: dict[tuple[str, str], float] = {}
    for row in (row for row in reversed(rows.rows) if row.HasField("reward")):
        rewards[row.run, row.task] = max(row.reward, rewards.get((row.run, row.task), 0))
    order = list(rewards.values())
    moving = [fmean(order[end - _WINDOW : end]) for end in range(_WINDOW, len(order) + 1)]
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(template).render(
        repository=ferrum.context.roots[0].name.encode(errors="replace").decode(),
        slope=rows.reward_slope.summary,
        reward=_Curve(f"The last {_WINDOW} tasks", moving),
        window=_WINDOW,
        experiments=[(one, to_json(one), _curves(one)) for one in experiments],
    )


def _curves(experiment: pb.Experiment) -> list[_Curve]:
    matrix = experiment.matrix
    columns = zip(matrix.baseline, *(row.scores for row in matrix.rows), strict=True)
    return [_Curve(*pair) for pair in zip(experiment.domains, columns, strict=False)]
