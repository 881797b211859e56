"""Episodes to dream of."""

import json

from ferrum.api.memory.v1.memory_pb2 import OUTCOME_PASSED, ToolCall
from ferrum.client import from_json

NO_MODULE = "Traceback (most recent call last):\nModuleNotFoundError: No module named 'shop'"
HOUSE = "tests/test_house.py::test_errors"


def shell(command, output="", exit_code=0):
    return ToolCall(
        name="Bash", command=command, result=output, exit_code=exit_code, failed=bool(exit_code)
    )


def edit(path):
    return ToolCall(name="Edit", edited=[path])


def verdict(code, message="", *, path="shop/orders.py", test=HOUSE, broken=True):
    patch = f"--- a/{path}\n+++ b/{path}\n" + "".join(f"+{line}\n" for line in code.split("\n"))
    faults = [{"where": test, "message": message, "broken": broken}] * bool(message)
    fields = {"arguments": {"patch": patch}, "result": json.dumps({"faults": faults})}
    return from_json({"name": "verify_change", "failed": bool(message), **fields}, ToolCall)


async def log(ferrum, task, *calls, **fields):
    fields = {"outcome": OUTCOME_PASSED} | fields
    return (await ferrum.memory.log_episode(task=task, tool_calls=calls, **fields)).id


async def log_wrong_command(ferrum, task, output=NO_MODULE, retry="uv run pytest", **fields):
    calls = shell("pytest", output, 2), shell("ls"), shell(retry, "3 passed")
    return await log(ferrum, task, *calls, **fields)


async def log_broken_convention(ferrum, name, path="shop/orders.py", test=HOUSE, **fields):
    said = f"{name} must raise ShopError"
    return await log(
        ferrum,
        f"Add `{name}` to {path}",
        verdict(f"def {name}():\n    raise ValueError", said, path=path, test=test),
        verdict(f"def {name}():\n    raise ShopError", path=path),
        **fields,
    )


async def dream(ferrum, **request):
    return (await ferrum.learning.dream(**{"no_model": "model" not in request} | request)).report


async def lessons(ferrum, **request):
    return list((await ferrum.learning.list_lessons(**request)).lessons)
