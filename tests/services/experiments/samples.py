"""Tiny exercises whose house test wants a tuple. They use unittest, which starts sooner."""

from ferrum.api.agent.v1.exercise_pb2 import Exercise
from ferrum.api.experiments.v1.experiments_pb2 import Arm
from ferrum.client import from_json

MODEL = "claude-sonnet-4-6"
SETTINGS = 'test_command = "python -m unittest"\n'


def unit_test(module, body):
    head = f"import unittest\nimport {module}\nclass Test(unittest.TestCase):"
    return f"{head}\n    def test_it(self):\n        {body}\n"


def exercise(name, domain="pairs", role="probe", *, wants="tuple"):
    made = f"getattr({domain}, '{name}', lambda n: {wants}())(1)"
    fields = {
        "id": name,
        "text": f"Add `{name}` to {domain}.py",
        "domain": domain,
        "role": role,
        "files": {
            "ferrum.toml": SETTINGS,
            f"{domain}.py": '"""Things."""\n',
            "test_task.py": unit_test(domain, f"assert list({domain}.{name}(2)) == [2, 2]"),
            "test_house.py": unit_test(
                domain, f"assert type({made}) is {wants}, 'expected a {wants}'"
            ),
        },
        "tests": ["test_task.py"],
        "check": "python3 -m unittest test_house.py" * (role == "probe"),
    }
    return from_json(fields, Exercise)


def arm(**fields):
    return Arm(**{"agent": "steps", "model": MODEL} | fields)


SIX = [exercise(f"twice{number}") for number in range(6)]
