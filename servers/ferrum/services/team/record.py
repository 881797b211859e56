"""All that is known of a workflow, and the changes that it can go through."""

import secrets
from dataclasses import dataclass, field

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.api.team.v1.team_pb2 import SubmitRequest
from ferrum.client import CallContext
from ferrum.engines.approvals import digest_of

ACTIVE = (
    pb.STATE_PLANNING,
    pb.STATE_EXECUTING,
    pb.STATE_REVIEWING,
    pb.STATE_ITERATING,
    pb.STATE_MERGING,
)
ENDED = (pb.STATE_DONE, pb.STATE_REJECTED, pb.STATE_CANCELLED)
_MAX_TEXT, _MAX_NOTES = 4000, 50


class SetbackError(Exception):
    """The workflow can't go on as it is."""

    def __init__(self, failure: pb.Failure.ValueType, message: str) -> None:
        super().__init__(message)
        self.failure = failure


@dataclass
class Sheet:
    """What only the server needs. It is stored as JSON."""

    turn: int = 0
    """How often the workflow has been queued."""
    epoch: int = 0
    """Replies from before it last grew aren't used again."""
    plans: int = 0
    objection: str = ""
    """A person's, to the last plan."""
    interrupted: int = 0
    """The state in which an error struck."""
    changes: list[list[str]] = field(default_factory=list)
    """The step and the paper of each change that has been taken, in order."""
    shared: list[str] = field(default_factory=list)
    evidence: list[str] = field(default_factory=list)
    errands: dict[str, list[str]] = field(default_factory=dict)
    """The requests that are out with others: the way, the address, and the id there."""
    skills: dict[str, int] = field(default_factory=dict)
    """The version of each role's prompt."""
    keys: list[str] = field(default_factory=list)
    """The names of the secrets that it needs."""
    seconds: float = 0
    """The cap on its time at work."""
    scenario: str = ""
    parcel: str = ""
    """Its repository, for other nodes."""
    stays: bool = False
    """Only the daemon of its own node can work it."""
    plan_secret: str = field(default_factory=lambda: secrets.token_hex(16))

    def patch_paper(self, changes: int | None = None) -> str:
        """The paper that has the first so many changes as one patch. Empty if there are none."""
        taken = self.changes[:changes]
        return f"{taken[-1][1]}/so-far" if taken else ""


@dataclass
class Record:
    workflow: pb.Workflow
    request: SubmitRequest
    context: CallContext
    sheet: Sheet = field(default_factory=Sheet)
    due: bool = True
    """Something is to be done that needs nobody else."""
    version: int = 0
    events: list[pb.Event] = field(default_factory=list)
    papers: dict[str, bytes] = field(default_factory=dict)
    """These two wait to be stored, together with the rest."""

    @property
    def title(self) -> str:
        return self.workflow.goal.strip().partition("\n")[0].lstrip("# ")[:200]

    @property
    def has_rounds_left(self) -> bool:
        return self.workflow.measures.rounds < self.workflow.setup.rounds

    def label(self, name: str) -> str:
        """The `task` in the ledger of a role or a step."""
        return f"{self.workflow.id}.{name}"

    def tell(self, type: str, subject: str, text: str, sender: str = "team", to: str = "") -> None:
        """Add an event to the trace."""
        workflow = self.workflow
        workflow.events += 1
        data = pb.EventData(sender=sender, recipient=to, text=short(text), state=workflow.state)
        event = pb.Event(
            specversion="1.0",
            id=f"{workflow.id}-{workflow.events}",
            source=f"/team/{workflow.id}",
            type=f"ferrum.team.{type}",
            subject=subject,
            sequence=workflow.events,
            data=data,
        )
        event.time.GetCurrentTime()
        self.events.append(event)

    def move(self, state: pb.State.ValueType, why: str) -> None:
        self.workflow.state, self.workflow.activity = state, ""
        self.workflow.changed_at.GetCurrentTime()
        self.tell("transition", state_name(state), why)

    def note(self, text: str) -> None:
        notes, text = self.workflow.notes, short(text)
        if text not in notes and len(notes) < _MAX_NOTES:
            notes.append(text)
            self.tell("note", "note", text)

    def share(self, text: str) -> None:
        """Add to what the roles are told of the team's work so far."""
        self.sheet.shared.append(short(text, 1000))

    def fail(self, failure: pb.Failure.ValueType, error: str) -> None:
        self.sheet.interrupted = self.workflow.state
        self.workflow.failure, self.workflow.error = failure, short(error)
        self.move(pb.STATE_ERROR, error)

    def requeue(self) -> None:
        self.sheet.turn += 1
        self.due = True
        del self.workflow.missing_keys[:]

    def stay(self, why: str) -> None:
        self.sheet.stays = True
        self.note(f"It stays on {self.workflow.node}, since {why}")

    def ask_a_person(self, kind: str, description: str, *parts: str) -> None:
        """The store gives the request its id."""
        workflow = self.workflow
        workflow.approval.CopyFrom(
            pb.ApprovalRequest(
                workflow_id=workflow.id,
                kind=kind,
                digest=digest_of(kind, workflow.id, workflow.events, *parts),
                title=self.title,
                description=description,
            )
        )
        workflow.approval.asked_at.GetCurrentTime()
        self.move(pb.STATE_AWAITING_APPROVAL, f"a person must approve the {kind}")
        self.tell("approval", kind, description, to="person")

    def add_mending(self, problems: list[str]) -> None:
        """A step for the next round."""
        steps = self.workflow.steps
        number = 1 + sum(map(is_mending, steps))
        listed = "\n".join(f"- {problem}" for problem in problems)
        title = f"Mend what was objected to in: {self.title}"
        steps.add(key=f"mend.{number}", title=title, details=listed, status=pb.STEP_STATUS_WAITING)

    def next_round(self, why: str) -> None:
        for step in self.workflow.steps:
            if step.status == pb.STEP_STATUS_FAILED:
                step.status = pb.STEP_STATUS_WAITING
        self.workflow.measures.rounds += 1
        self.move(pb.STATE_ITERATING, why)


def is_mending(step: pb.Step) -> bool:
    """Whether an objection added it, after the plan was made."""
    return step.key.startswith("mend.")


def state_name(state: pb.State.ValueType) -> str:
    """`awaiting_approval` for STATE_AWAITING_APPROVAL."""
    return pb.State.Name(state).removeprefix("STATE_").lower()


def short(text: str, most: int = _MAX_TEXT) -> str:
    """Cut to that length, and without what a proto or a database can't hold."""
    text = text.replace("\0", "").encode(errors="replace").decode()
    return text if len(text) <= most else f"{text[: most - 1]}…"
