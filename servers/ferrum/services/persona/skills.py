"""A skill's calls and outcomes, and when they call for a revision."""

from dataclasses import dataclass

from sqlalchemy import select

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import CallContext, PreconditionError
from ferrum.core.database import Transaction
from ferrum.core.paging import Page
from ferrum.core.times import now
from ferrum.services.persona.history import History, Version, tally_in
from ferrum.services.persona.pages import filled
from ferrum.services.persona.revising import Evidence, from_template
from ferrum.services.persona.values import Key, Words, one_line, source_columns, source_in

_COMMENTS_READ = 50


@dataclass(frozen=True)
class Draft:
    """A pending revision, and what it was made from."""

    key: Key
    version: Version
    evidence: Evidence


def install(key: Key, text: str, context: CallContext, transaction: Transaction) -> None:
    """A prompt of Ferrum's own needs no approval, as its code needs none."""
    history = History.begin(transaction, key)
    if not history.asset.in_force:
        version = history.add(Words(text, ""), "", source_columns(context, pb.AUTHOR_BUNDLED))
        history.change(version, state=pb.STATE_APPROVED)
        history.change_asset(in_force=version.number)


def use(history: History) -> pb.UseSkillResponse:
    version = history.version()
    history.change(version, calls=version.calls + 1, last_used_at_us=now())
    return pb.UseSkillResponse(text=version.text, version=version.number)


def record(
    history: History, request: pb.RecordFeedbackRequest, context: CallContext
) -> tuple[pb.RecordFeedbackResponse, Draft | None]:
    """Writers take turns, so of many callers just one finds that a revision is due."""
    sql, feedback = history.transaction.sql, history.transaction.tables["feedback"]
    identity = {"asset": history.asset.id, "request_id": request.request_id or None}
    earlier = request.request_id and sql.scalar(select(feedback.c.version).filter_by(**identity))
    version = history.version(earlier or request.version)
    draft = None
    if not earlier:
        report = {"version": version.number, "success": request.success, "comment": request.comment}
        sql.execute(
            feedback.insert().values(**identity, **report, **source_columns(context), said_by="")
        )
        version = history.change(
            version,
            calls=max(version.calls, version.successes + version.failures + 1),
            successes=version.successes + request.success,
            failures=version.failures + (not request.success),
            last_used_at_us=now(),
        )
        draft = _new_draft(history, version, context) if _due(history, version) else None
    response = pb.RecordFeedbackResponse(
        version=version.number,
        tally=tally_in(version),
        drafted_version=draft.version.number if draft else 0,
    )
    return response, draft


def draft_now(history: History, context: CallContext) -> Draft:
    """The pending draft for the version in force, or else a new one."""
    version = history.version()
    if not version.failures:
        raise PreconditionError(
            f"version {version.number} of the {history.key} has no recorded failure to learn from; "
            "skill_feedback records one"
        )
    if version.revision:
        revision = history.version(version.revision, unapproved=True)
        if revision.state == pb.STATE_PENDING:
            return Draft(history.key, revision, _evidence(history, version))
    return _new_draft(history, version, context)


def configure(history: History, request: pb.ConfigureSkillRequest) -> pb.Skill:
    names = [name for name in ("failure_threshold", "min_attempts") if request.HasField(name)]
    if names:
        history.change_asset(**{name: getattr(request, name) for name in names})
    return history.as_skill()


def list_feedback(history: History, page: Page) -> pb.ListFeedbackResponse:
    feedback = history.transaction.tables["feedback"]
    query = page.of_numbered(select(feedback).filter_by(asset=history.asset.id), feedback.c.id)
    rows = history.transaction.sql.execute(query).all()
    reports = (
        pb.Feedback(
            version=row.version, success=row.success, comment=row.comment, source=source_in(row)
        )
        for row in rows
    )
    listed, token = filled(page, reports, [row.id for row in rows])
    return pb.ListFeedbackResponse(feedback=listed, next_page_token=token)


def _due(history: History, version: Version) -> bool:
    attempts: int = version.successes + version.failures
    return (
        version.number == history.asset.in_force
        and version.revision is None
        and attempts >= history.min_attempts
        and version.failures / attempts > history.failure_threshold
    )


def _new_draft(history: History, version: Version, context: CallContext) -> Draft:
    evidence = _evidence(history, version)
    revision = history.add(
        Words(from_template(evidence), version.description),
        evidence.reason("without a model"),
        source_columns(context, pb.AUTHOR_TEMPLATE),
    )
    history.change(version, revision=revision.number)
    return Draft(history.key, revision, evidence)


def _evidence(history: History, version: Version) -> Evidence:
    feedback = history.transaction.tables["feedback"].c
    query = select(feedback.comment).where(feedback.comment != "").order_by(feedback.id.desc())
    query = query.filter_by(asset=history.asset.id, version=version.number, success=False)
    comments = history.transaction.sql.scalars(query.limit(_COMMENTS_READ))
    return Evidence(
        prompt=version.text,
        number=version.number,
        attempts=version.successes + version.failures,
        failures=version.failures,
        comments=tuple(filter(None, map(one_line, comments))),
    )
