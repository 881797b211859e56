"""Transfer and forgetting, from scores on held-out probes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.client import InvalidArgumentError
from ferrum.services.evals import intervals
from ferrum.services.evals.intervals import Estimate

MIN_PROBES = 5
_ROUNDING = 0.00501
"""A score may be given to two places."""
_STEP = 0.5
"""Without it, sums of Wilson's margins are too narrow for few probes."""
_NOTES = {
    "outcomes": "The 95% intervals pair each probe with itself across the rows.",
    "probes": "The 95% intervals take the rows as independent, since counts can't show which "
    "probes changed; `outcomes` pairs them, which mostly narrows them.",
    "": "There are no intervals without `probes` or `outcomes`, so any of this may be noise.",
}


@dataclass(frozen=True)
class _Domain:
    """A column of the matrix. Stage 0 is the baseline, and stage i follows learning domain i."""

    scores: Sequence[float]
    probes: int = 0
    outcomes: Sequence[Sequence[float]] = ()

    def level(self, stage: int, z: float = intervals.Z) -> Estimate:
        if self.outcomes:
            return intervals.of_scores((probe[stage] for probe in self.outcomes), z, _STEP)
        if self.probes:
            return intervals.of_a_share(self.scores[stage], self.probes, z, _STEP)
        return Estimate(*[self.scores[stage]] * 3)

    def gain(self, start: int, end: int, z: float = intervals.Z) -> Estimate:
        if self.outcomes:
            return intervals.of_differences((one[end] - one[start] for one in self.outcomes), z)
        return intervals.total([self.level(end, z), -self.level(start, z)])


def transfer(matrix: pb.ComputeTransferRequest) -> pb.ComputeTransferResponse:
    domains = dict(enumerate(_domains(matrix), start=1))
    last = len(domains)
    terms = {
        "accuracy": [domain.level(last) for domain in domains.values()],
        "bwt": [domain.gain(j, last) for j, domain in domains.items() if j < last],
        "fwt": [domain.gain(0, j - 1) for j, domain in domains.items() if j > 1],
        "plasticity": [domain.gain(0, j) for j, domain in domains.items()],
        "learning_accuracy": [domain.level(j) for j, domain in domains.items()],
    }
    figures = {name: intervals.mean(estimates) for name, estimates in terms.items()} | {
        "forgetting": _forgetting([(domains[j], range(j, last)) for j in range(1, last)]),
        "forgetting_all_rows": _forgetting([(domains[j], range(1, last)) for j in range(1, last)]),
    }
    basis = "outcomes" if matrix.outcomes else "probes" if matrix.probes else ""
    response = pb.ComputeTransferResponse(note=_NOTES[basis])
    for name, figure in figures.items():
        value, low, high = (round(end, 12) + 0.0 for end in figure)
        setattr(response, name, value)
        if basis:
            response.intervals[name].CopyFrom(pb.Interval(low=low, high=high))
    return response


def matrix_of(outcomes: Sequence[pb.ProbeOutcomes]) -> pb.ComputeTransferRequest:
    """The matrix that probes make up."""
    size = len(outcomes[0].scores) if outcomes else 0
    columns = [_means(own) for own in _by_domain(outcomes, size)]
    rows = [pb.TransferRow(scores=[column[i + 1] for column in columns]) for i in range(size)]
    baseline = [column[0] for column in columns]
    return pb.ComputeTransferRequest(rows=rows, baseline=baseline, outcomes=outcomes)


def _forgetting(choices: Sequence[tuple[_Domain, range]]) -> Estimate:
    """The best of several noisy scores is too high, so the lower end allows for every choice."""

    def lost(z: float) -> Estimate:
        bests = ((one, max(stages, key=one.scores.__getitem__)) for one, stages in choices)
        return intervals.mean([one.gain(len(one.scores) - 1, best, z) for one, best in bests])

    strict = intervals.z_for(math.prod(len(stages) for _, stages in choices))
    return lost(intervals.Z)._replace(low=lost(strict).low)


def _domains(matrix: pb.ComputeTransferRequest) -> list[_Domain]:
    size = len(matrix.baseline)
    _check_shape(matrix, size)
    columns = [[matrix.baseline[j], *(row.scores[j] for row in matrix.rows)] for j in range(size)]
    for j, column in enumerate(columns, start=1):
        _check_scores(column, j, "rows")
    counts = list(matrix.probes) * (size if len(matrix.probes) == 1 else 1)
    if counts and len(counts) != size:
        raise InvalidArgumentError(
            f"`probes` has {len(counts)} numbers; give one, or {size}", field="probes"
        )
    if not matrix.outcomes:
        for j, count in enumerate(counts, start=1):
            _check_count(count, j, "probes")
        return list(map(_Domain, columns, counts or [0] * size))
    if counts:
        raise InvalidArgumentError("give `probes` or `outcomes`, not both", field="probes")
    domains = [_Domain(_means(own), len(own), own) for own in _by_domain(matrix.outcomes, size)]
    for j, (domain, column) in enumerate(zip(domains, columns, strict=True), start=1):
        for stage, (found, given) in enumerate(zip(domain.scores, column, strict=True)):
            if abs(found - given) > _ROUNDING:
                raise InvalidArgumentError(
                    f"in {f'row {stage}' if stage else 'the baseline'}, domain {j} scores "
                    f"{given:g}, but the mean of its `outcomes` is {found:g}",
                    field="outcomes",
                )
    return domains


def _check_shape(matrix: pb.ComputeTransferRequest, size: int) -> None:
    for i, row in enumerate(matrix.rows, start=1):
        if len(row.scores) != size:
            raise InvalidArgumentError(
                f"the matrix is ragged: row {i} has length {len(row.scores)}, and the baseline "
                f"{size}; each needs a score for every domain",
                field="rows",
            )
    if len(matrix.rows) != size:
        raise InvalidArgumentError(
            f"the matrix must be square, with a row after each domain, but it is "
            f"{len(matrix.rows)} by {size}",
            field="rows",
        )
    if size < 2:
        raise InvalidArgumentError("transfer needs at least two domains", field="rows")


def _by_domain(outcomes: Sequence[pb.ProbeOutcomes], size: int) -> list[list[list[float]]]:
    domains: list[list[list[float]]] = [[] for _ in range(size)]
    for number, probe in enumerate(outcomes, start=1):
        if len(probe.scores) != size or not 1 <= probe.domain <= size:
            raise InvalidArgumentError(
                f"probe {number} needs a domain from 1 to {size} and a score for each of {size} "
                "rows; leave out a probe that wasn't tried every time",
                field="outcomes",
            )
        _check_scores(scores := [probe.baseline, *probe.scores], probe.domain, "outcomes")
        domains[probe.domain - 1].append(scores)
    for j, own in enumerate(domains, start=1):
        _check_count(len(own), j, "outcomes")
    return domains


def _means(probes: Sequence[Sequence[float]]) -> list[float]:
    return [fmean(stage) for stage in zip(*probes, strict=True)]


def _check_scores(scores: Sequence[float], domain: int, field: str) -> None:
    for score in scores:
        if not 0 <= score <= 1:
            raise InvalidArgumentError(
                f"domain {domain} has the score {score}; use 0 to 1", field=field
            )


def _check_count(probes: int, domain: int, field: str) -> None:
    if probes < MIN_PROBES:
        raise InvalidArgumentError(
            f"domain {domain} has too few probes to tell anything: {probes}, of the {MIN_PROBES} "
            "needed",
            field=field,
        )
