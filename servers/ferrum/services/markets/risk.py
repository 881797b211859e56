"""A risk score. Its scales and weights are a judgement, and were fitted to no losses."""

import math
from collections.abc import Sequence

from ferrum.api.markets.v1 import markets_pb2 as pb
from ferrum.services.markets.yields import Pool

CAVEAT = (
    "A heuristic on public figures, not a probability and not advice. It knows nothing of audits, "
    "exploits, admin keys, oracles or pegs, so a low score doesn't mean safe."
)
_UNKNOWN = 0.5


def pool_factors(pool: Pool, protocol_tvl: float | None) -> list[pb.Factor]:
    rewards = (pool.apy_reward or 0) / pool.apy if pool.apy else None
    exposed = {"yes": 1, "no": 0}.get(pool.il_risk or "")
    outlier = None if pool.outlier is None else float(pool.outlier)
    return [
        _factor("pool_size", 0.2, pool.tvl_usd, "{:,.0f} USD in the pool", 1e8, 1e5, log=True),
        _factor(
            "protocol_size", 0.15, protocol_tvl, "{:,.0f} USD in the protocol", 1e9, 1e6, log=True
        ),
        _factor("volatility", 0.15, pool.sigma, "the yield's sigma is {:.3g}", 0, 1),
        _factor("reward_share", 0.15, rewards, "{:.0%} of the yield is rewards", 0, 1),
        _factor(
            "impermanent_loss",
            0.15,
            exposed,
            f"the pool {'has' if exposed else 'has no'} impermanent loss",
            0,
            1,
        ),
        _factor("outlier", 0.1, outlier, f"the yield is {'an' if outlier else 'no'} outlier", 0, 1),
        _factor("age", 0.1, pool.count, "{:,.0f} days of data", 365, 0),
    ]


def loan_factor(loan: pb.Loan) -> pb.Factor:
    if not loan.HasField("health_factor"):
        return pb.Factor(name="health", weight=1, observed="there is no debt", risk=0)
    return _factor("health", 1, loan.health_factor, "the health factor is {:.3f}", 2, 1)


def score(pool: Sequence[pb.Factor], loan: pb.Factor | None) -> int:
    """A loan that is about to be liquidated isn't made safe by a sound pool."""
    mean = sum(f.weight * (f.risk if f.HasField("risk") else _UNKNOWN) for f in pool)
    return round(100 * max(mean, loan.risk if loan else 0))


def _factor(
    name: str,
    weight: float,
    figure: float | None,
    words: str,
    safe: float,
    risky: float,
    *,
    log: bool = False,
) -> pb.Factor:
    """Its risk runs from 0 at `safe` to 1 at `risky`."""
    if figure is None:
        return pb.Factor(name=name, weight=weight, observed="unknown")
    at, start, end = (math.log10(max(x, 1)) if log else x for x in (figure, safe, risky))
    risk = round(min(1, max(0, (at - start) / (end - start))), 3)
    return pb.Factor(name=name, weight=weight, observed=words.format(figure), risk=risk)
