"""A caller's commands, which may outlast the call that started them."""

import asyncio
import math
import tempfile
from dataclasses import replace

from ferrum.api.machines.v1 import machines_pb2 as pb
from ferrum.client import CallContext, InvalidArgumentError
from ferrum.core.clipping import Clipped
from ferrum.core.operations import Operations
from ferrum.services.machines.drivers.base import Command, Driver, StoppedError
from ferrum.services.machines.keeper import Keeper
from ferrum.services.machines.machine import Machine

_DEFAULT_SECONDS = 120
_KEPT_BYTES = 32 * 1024


class Commands:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._operations: Operations[pb.RunCommandResponse] = Operations("command")
        self._outputs: dict[str, tuple[Clipped, Clipped]] = {}

    @property
    def busy(self) -> bool:
        return self._operations.busy

    async def run(
        self, driver: Driver, machine: Machine, request: pb.RunCommandRequest, context: CallContext
    ) -> pb.RunCommandResponse:
        _check(request)
        wanted = math.ceil(request.timeout_seconds) or _DEFAULT_SECONDS
        seconds, id = await driver.admit(machine, request.argv, wanted), self._operations.new_id()
        work = self._run(id, driver, machine, request, seconds)
        return self._result(id, await self._operations.run(id, work, replace(context, roots=())))

    async def wait(self, id: str, cancel: bool, context: CallContext) -> pb.RunCommandResponse:
        ask = self._operations.cancel if cancel else self._operations.wait
        return self._result(id, await ask(id, context))

    async def aclose(self) -> None:
        await self._operations.aclose()

    async def _run(
        self, id: str, driver: Driver, machine: Machine, request: pb.RunCommandRequest, seconds: int
    ) -> pb.RunCommandResponse:
        stdout, stderr = self._outputs[id] = Clipped(_KEPT_BYTES), Clipped(_KEPT_BYTES)
        result = pb.RunCommandResponse(command_id=id, status=pb.COMMAND_STATUS_EXITED)
        try:
            with tempfile.TemporaryFile() as stdin:
                stdin.write(request.stdin.encode())
                stdin.seek(0)
                command = Command(
                    argv=list(request.argv),
                    folder=from_home(request.folder),
                    environment=dict(request.environment),
                    stdin=stdin,
                    stdout=stdout.add,
                    stderr=stderr.add,
                    seconds=seconds,
                )
                async with self._keeper.using(machine), asyncio.timeout(seconds):
                    result.exit_code = await driver.run(machine, command)
        except StoppedError:
            result.status = pb.COMMAND_STATUS_INTERRUPTED
        except TimeoutError:
            result.status = pb.COMMAND_STATUS_TIMED_OUT
        except asyncio.CancelledError:
            result.status = pb.COMMAND_STATUS_CANCELLED
        finally:
            del self._outputs[id]
        result.stdout, result.stderr = stdout.text(), stderr.text()
        return result

    def _result(self, id: str, task: asyncio.Task[pb.RunCommandResponse]) -> pb.RunCommandResponse:
        if task.done():
            return task.result()
        result = pb.RunCommandResponse(command_id=id, status=pb.COMMAND_STATUS_RUNNING)
        if outputs := self._outputs.get(id):
            result.stdout, result.stderr = (one.text() for one in outputs)
        return result


def from_home(path: str) -> str:
    """No shell is there to read `~`."""
    return path[1:].lstrip("/") if path == "~" or path.startswith("~/") else path


def _check(request: pb.RunCommandRequest) -> None:
    if not request.argv[0]:
        raise InvalidArgumentError(
            '`argv` must begin with a program, as in ["ls", "-l"]', field="argv"
        )
    if wrong := [name for name in request.environment if not name or "=" in name]:
        raise InvalidArgumentError(
            f"{wrong[0]!r} in `environment` is no variable's name; use one without `=`",
            field="environment",
        )
