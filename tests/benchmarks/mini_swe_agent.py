"""mini-swe-agent with a short prompt on HumanEvalFix, as a peer for tests.benchmarks.humanevalfix.

python -m tests.benchmarks.mini_swe_agent DATA.jsonl PYTHON_WITH_MINI [--start 0] [--count 10]

It gets the same repositories, and the same model through `ferrum serve`. Needs bubblewrap.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.humanevalfix import repository_files
from tests.serving import ferrum_serve
from tests.support import FERRUM, make_repository

AGENT = '''
import shlex, sys, time
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_textbased_model import LitellmTextbasedModel

folder, task, name, url, token = sys.argv[1:]
SYSTEM = """You fix code with a shell. Each reply has exactly one command, like this:
```bash
cat solution.py
```
When the tests pass, reply with the command `echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT`."""


class Sandboxed(LocalEnvironment):
    def execute(self, action, cwd="", *, timeout=None):
        box = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--bind", folder, folder]
        box += ["--unshare-all", "--die-with-parent", "bash", "-c", action["command"]]
        return super().execute({"command": shlex.join(box)}, cwd, timeout=timeout)


model = LitellmTextbasedModel(
    model_name=f"openai/{name}",
    model_kwargs={"api_base": url, "api_key": token, "max_tokens": 1024},
    action_regex=r"```(?:bash|sh)\\s*\\n(.*?)\\n```",
    cost_tracking="ignore_errors",
)
agent = DefaultAgent(
    model,
    Sandboxed(cwd=folder),
    system_template=SYSTEM,
    instance_template="{{task}}",
    step_limit=8,
    wall_time_limit_seconds=180,
)
started = time.monotonic()
ending = agent.run(task)["exit_status"]
print(ending, agent.n_calls, time.monotonic() - started)
'''


def is_fixed(repository, problem):
    program = (repository / "solution.py").read_text() + "\n" + problem["test"]
    box = ["bwrap", "--ro-bind", "/", "/", "--unshare-all", "--die-with-parent", "timeout", "60"]
    return not subprocess.run([*box, sys.executable, "-c", program], capture_output=True).returncode


def work(problem, scratch, arguments, served):
    repository = make_repository(scratch / problem["task_id"], repository_files(problem))
    task = (
        f"Fix the bug in `{problem['entry_point']}` in solution.py. "
        "`pytest -q tests/test_solution.py` must pass."
    )
    access = [arguments.model, f"{served.url}/v1", served.token]
    environ = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(scratch),
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    command = [arguments.python, "-c", AGENT, repository, task, *access]
    output = subprocess.check_output(command, env=environ, text=True)
    ending, steps, seconds = output.splitlines()[-1].split()
    fixed = is_fixed(repository, problem)
    outcome = "fixed" if fixed else "failed"
    print(f"{problem['task_id']:11} {outcome:6} {steps} steps {float(seconds):4.0f} s  {ending}")
    return fixed, float(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("python")
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    arguments = parser.parse_args()
    lines = arguments.data.read_text().splitlines()[arguments.start :][: arguments.count]
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        environ = os.environ | {"FERRUM_HOME": str(scratch / "data")}
        try:
            with ferrum_serve(environ, "inference", "--root", scratch) as served:
                results = [work(json.loads(line), scratch, arguments, served) for line in lines]
        finally:
            subprocess.run([FERRUM, "daemon", "stop"], env=environ, capture_output=True)
    fixed, seconds = map(sum, zip(*results, strict=True))
    print(f"{fixed} of {len(results)} fixed; {seconds / len(results):.0f} s a task")


if __name__ == "__main__":
    main()
