"""Which records and snapshots make way when the store is over its cap."""

import asyncio
from dataclasses import replace
from itertools import accumulate, filterfalse, takewhile
from pathlib import Path

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext, FerrumError
from ferrum.engines.git import Git
from ferrum.services.runner.snapshots import Snapshots
from ferrum.services.runner.store import Entry, JobStore

MAX_RECORDS = 10_000
# Of the cap. What is left over is room for the next jobs, so that not each of them must collect.
RECORDS_SHARE = 0.2
_SNAPSHOTS_SHARE = 0.6


async def collect(
    store: JobStore, snapshots: Snapshots, cap: int, context: CallContext
) -> pb.CollectJobsResponse:
    """Keep the evidence of unmerged work whatever it takes, and then the newest jobs that fit."""
    entries = await store.entries()
    branches = {(entry.checkout, name) for entry in entries for name in entry.evidence_for}
    unmerged = {branch for branch in branches if await _awaits_merge(*branch, context)}

    def is_evidence(entry: Entry) -> bool:
        # Only the node that has a repository can tell what is merged in it.
        return any(
            not entry.is_here or (entry.checkout, name) in unmerged for name in entry.evidence_for
        )

    evidence, others = list(filter(is_evidence, entries)), list(filterfalse(is_evidence, entries))

    sizes = accumulate(entry.size for entry in others[:MAX_RECORDS])
    fitting = sum(1 for _ in takewhile(lambda size: size <= cap * RECORDS_SHARE, sizes))
    kept, dropped = others[:fitting], others[fitting:]
    await store.drop([entry.id for entry in dropped])
    collected = await asyncio.to_thread(
        snapshots.collect, _digests(evidence), _digests(kept), int(cap * _SNAPSHOTS_SHARE)
    )
    return pb.CollectJobsResponse(
        records_dropped=len(dropped),
        freed_bytes=collected.freed + sum(entry.size for entry in dropped),
        stored_bytes=snapshots.size() + sum(entry.size for entry in (*evidence, *kept)),
        evidence_kept=len(evidence),
    )


def _digests(entries: list[Entry]) -> list[str]:
    return list(dict.fromkeys(entry.snapshot for entry in entries if entry.snapshot))


async def _awaits_merge(checkout: Path, branch: str, context: CallContext) -> bool:
    if not checkout.is_dir():
        return False
    try:
        git = await Git.open(checkout, replace(context, roots=(checkout,), origin=None))
        # The branch that is checked out holds itself, so HEAD can't tell whether it is merged.
        tip = f"refs/heads/{branch}"
        if not await git.succeeds("rev-parse", "--quiet", "--verify", tip):
            return False
        holders = await git.text(
            "for-each-ref", "--format=%(refname)", "--contains", tip, "refs/heads"
        )
    except FerrumError:
        return True  # in doubt, the evidence stays
    return all(name == tip or name.startswith("refs/heads/ferrum/") for name in holders.split())
