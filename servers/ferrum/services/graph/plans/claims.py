"""Claims: taking a step, keeping it and finishing it. None of these looks at the rest of a plan."""

import json
import secrets
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, text

from ferrum.client import NotFoundError, PreconditionError
from ferrum.services.graph.plans import arguments
from ferrum.services.graph.plans.ledger import Ledger
from ferrum.services.graph.plans.records import LISTED, Claim, Finished, NoClaim, Reason, StepStatus
from ferrum.services.graph.plans.sheet import in_order, moment
from ferrum.services.graph.plans.tables import StepRow, columns, insertion


class ClaimRow(NamedTuple):
    token: str
    plan_id: str
    key: str
    fence: int
    claimed_at: float
    lease_seconds: float
    finish_digest: str = ""
    finish_result: str = ""


_FIND = text(f"SELECT {columns(ClaimRow)} FROM plan_claims WHERE token = :token")
_ADD = text(insertion("plan_claims", *ClaimRow._fields))
_RENEW = text("UPDATE plan_claims SET lease_seconds = :seconds WHERE token = :token")
_FINISH = text(
    "UPDATE plan_claims SET finish_digest = :digest, finish_result = :result WHERE token = :token"
)


def find(sql: Connection, token: str) -> ClaimRow | None:
    row = sql.execute(_FIND, {"token": token}).first()
    return ClaimRow._make(row) if row else None


def take(ledger: Ledger, agent: str, key: str, seconds: float) -> Claim | NoClaim:
    if key:
        step = _step(ledger, key)
        if step.status != StepStatus.READY:
            return _why_not(step)
    elif ready := ledger.having(StepStatus.READY, 1):
        step = ready[0]
    else:
        return ledger.why_none()
    fence, expiry = step.attempts + 1, ledger.now + seconds
    held = step._replace(status=StepStatus.CLAIMED, agent=agent, attempts=fence, expires_at=expiry)
    ledger.change([(step, held)])
    token = f"claim-{secrets.token_hex(16)}"
    row = ClaimRow(token, ledger.plan.id, step.key, fence, ledger.now, seconds)
    ledger.sql.execute(_ADD, row._asdict())
    return Claim(step.key, step.title, token, fence, moment(expiry))


def resume(ledger: Ledger, token: str) -> Claim:
    """The answer to a retry. A claim that has ended since is given too, with its lease run out."""
    claim = ClaimRow._make(ledger.sql.execute(_FIND, {"token": token}).one())
    step = _step(ledger, claim.key)
    expiry = step.expires_at if step.attempts == claim.fence else None
    return Claim(step.key, step.title, token, claim.fence, moment(expiry or claim.claimed_at))


def renew(ledger: Ledger, claim: ClaimRow, seconds: float | None) -> Claim:
    step = _held(ledger, claim)
    if seconds:
        ledger.sql.execute(_RENEW, {"token": claim.token, "seconds": seconds})
    expiry = ledger.now + (seconds or claim.lease_seconds)
    ledger.change([(step, step._replace(expires_at=expiry))])
    return Claim(step.key, step.title, claim.token, claim.fence, moment(expiry))


def finish(
    ledger: Ledger, claim: ClaimRow, success: bool, summary: str, tools: Sequence[str]
) -> Finished:
    digest = arguments.digest(success, summary, tools)
    if claim.finish_digest == digest:
        ready, blocked = json.loads(claim.finish_result)
        return Finished(tuple(ready), tuple(blocked), ledger.counts)
    step = _held(ledger, claim)
    ended = step.moved(StepStatus.DONE if success else StepStatus.FAILED)
    ended = ended._replace(summary=summary, tools=json.dumps(tools))
    changes = _released(ledger, step) if success else _blocked(ledger, step)
    ledger.change([(step, ended), *changes])
    ledger.mirror.add_outcome(ended, success, tools, claim.claimed_at, ledger.now)
    changed = in_order(new for old, new in changes if old.status != new.status)
    keys = tuple(step.key for step in changed[:LISTED])
    ready, blocked = (keys, ()) if success else ((), keys)
    result = json.dumps([ready, blocked])
    ledger.sql.execute(_FINISH, {"token": claim.token, "digest": digest, "result": result})
    return Finished(ready, blocked, ledger.counts)


def _released(ledger: Ledger, done: StepRow) -> list[tuple[StepRow, StepRow]]:
    changes = []
    for step in ledger.dependants(done):
        free = step.unmet == 1 and step.status == StepStatus.WAITING
        status = StepStatus.READY if free else step.status
        changes.append((step, step._replace(unmet=step.unmet - 1, status=status)))
    return changes


def _blocked(ledger: Ledger, failed: StepRow) -> list[tuple[StepRow, StepRow]]:
    # All that is behind a blocked or cancelled step is blocked already.
    return [
        (step, step._replace(status=StepStatus.BLOCKED, blocked_by=failed.key))
        for step in ledger.waiting_behind(failed)
    ]


def _held(ledger: Ledger, claim: ClaimRow) -> StepRow:
    step = _step(ledger, claim.key)
    if claim.finish_digest:
        problem = "was finished with this claim already, and its outcome stands"
    elif step.attempts != claim.fence:
        problem = f"was claimed again, by {step.agent!r}, after this claim's lease ended; leave it"
    elif step.status == StepStatus.CANCELLED:
        problem = "was cancelled; leave it"
    elif step.status != StepStatus.CLAIMED:
        problem = "is no longer held, since the lease has expired; claim it again by its key"
    else:
        return step
    raise PreconditionError(f"step {step.key!r} {problem}", field="claim_token")


def _why_not(step: StepRow) -> NoClaim:
    reason, state = {
        StepStatus.WAITING: (Reason.WAITING, f"waits for {step.unmet:,} of its dependencies"),
        StepStatus.CLAIMED: (Reason.WAITING, f"is claimed by {step.agent!r}"),
        StepStatus.DONE: (Reason.DONE, "is done"),
        StepStatus.FAILED: (Reason.BLOCKED, "failed; plan_amend can retry it"),
        StepStatus.CANCELLED: (Reason.BLOCKED, "was cancelled; plan_amend can retry it"),
        StepStatus.BLOCKED: (Reason.BLOCKED, f"is blocked by {step.blocked_by!r}"),
    }[StepStatus(step.status)]
    return NoClaim(reason, f"step {step.key!r} {state}")


def _step(ledger: Ledger, key: str) -> StepRow:
    if (step := ledger.step(key)) is None:
        raise NotFoundError(f"{ledger.plan.id} has no step {key!r}; see plan_get", field="key")
    return step
