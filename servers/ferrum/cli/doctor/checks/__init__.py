"""What `ferrum doctor` tries. A check is an async generator of findings, listed in `CHECKS`."""

from collections.abc import AsyncIterator, Callable

from ferrum.cli.common.session import Session
from ferrum.cli.doctor.checks import clients, data, embeddings, git, model, placed, sandbox
from ferrum.cli.doctor.checks.finding import Finding

CHECKS: dict[str, Callable[[Session], AsyncIterator[Finding]]] = {
    "data": data.check_folder,
    "database": data.check_database,
    "roots": data.check_roots,
    "git": git.check,
    "sandbox": sandbox.check,
    "model": model.check,
    "embeddings": embeddings.check,
    "placed": placed.check,
    "clients": clients.check,
}
