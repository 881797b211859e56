"""The text of a TASKS.md."""

from ferrum.client import InvalidArgumentError, LimitExceededError
from ferrum.services.agent.task_list import parse_tasks
from tests.fuzzing.mutation import mutate_text
from tests.services.agent.test_task_list import FULL

SEEDS = [
    FULL,
    "1. [ ] One\nid: a\n2) [] Two\n   - after: a, c\n   - Budget: $1.5 usd\n* [✓] Three\n  id: c\n",
    "- [ ] Outer\n\t- [ ] Inner\n\t  tests: 'a b.py'; .\\c\\\n\t  checks: `make`\n- [ ] Outer\n",
    "<!--\n- [ ] Hidden\n-->\n- [ ]\n  Shown\n  ```sh\n  - [ ] code\n  ```\n- [x](link)\n",
]
_WORDS = [
    *("- [ ] ", "- [x] ", "\n- [ ] A\n", "\n  ", " ", "1.", "•", "```", "~~~", "<!--", "-->", "$"),
    *(
        "id: ",
        "test: ",
        "check: ",
        "files: ",
        "after: ",
        "budget: ",
        "domain: ",
        "a",
        "a-",
        ".lock",
    ),
    *("\n  id: a\n", "\n  after: a\n", "\n  after: week-dates\n", "1", ",", ":"),
]


def mutate(text, random):
    return mutate_text(text, random, _WORDS)


def run(data):
    try:
        tasks = parse_tasks(data.decode(errors="replace"))
    except (InvalidArgumentError, LimitExceededError):
        return False
    earlier = set()
    for task in tasks:
        assert task.id not in earlier
        assert earlier.issuperset(task.after)
        earlier.add(task.id)
    return True
