"""Coverage-guided fuzzing of the parsers that are written here.

    uv pip install --python .venv/bin/python --target /tmp/atheris atheris
    PYTHONPATH=/tmp/atheris .venv/bin/python -m tests.fuzzing.parsers NAME [--seconds 600]

A finding is an exception that the parser doesn't document, or an input that takes too long. A run
goes on past one, saves the first input for each place in the code, and ends with the status 1.
`--replay FILE` runs a saved input again, and needs no atheris.

A module in `targets` has `SEEDS`, `mutate(text, random)`, and `run(data)`, which lets only findings
out and returns whether the input was accepted.
"""

import argparse
import os
import signal
import tempfile
import time
import traceback
from collections import deque
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from random import Random

from tests.fuzzing.mutation import MOST_BYTES

NAMES = ("patches", "tasks", "queries", "tokens", "traces")
HANG_SECONDS = 3


class Hang(BaseException):
    """No `Exception`, so that the parser can't catch it."""


def load(name):
    return import_module(f"tests.fuzzing.targets.{name}")


@contextmanager
def limited(seconds=HANG_SECONDS):
    """The limit is on processor time, which a busy machine doesn't stretch."""

    def interrupt(*_):
        raise Hang(f"still running after {seconds} s")

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def mutated(target, data, random):
    text = data.decode(errors="replace")
    for _ in range(random.choice((1, 1, 2, 4))):
        text = target.mutate(text, random)[:MOST_BYTES]
    return text.encode(errors="replace")[:MOST_BYTES]


class Campaign:
    """Runs inputs, and keeps one for each distinct finding."""

    def __init__(self, target, folder):
        self._target, self._folder = target, folder
        self.inputs = self.accepted = 0
        self.findings = {}
        self.sound = deque(maxlen=2000)
        """The latest short inputs that were accepted."""

    def attempt(self, data):
        self.inputs += 1
        try:
            with limited():
                accepted = self._target.run(data)
        except (Exception, Hang) as error:
            if (place := _place_of(error)) not in self.findings:
                file = self.findings[place] = self._folder / f"finding-{len(self.findings) + 1}"
                file.write_bytes(data)
                print(f"{file}: {place}: {str(error)[:200]!r}", flush=True)
            return
        self.accepted += accepted
        if accepted and len(data) < 8000:
            self.sound.append(data)


def _place_of(error):
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "/ferrum/services/" in frame.filename] or frames
    return f"{type(error).__name__} at {Path(own[-1].filename).name}:{own[-1].lineno}"


def fuzz(name, seconds, folder):
    import atheris

    import_module("ferrum.client")  # which is no parser, and so is spared the instrumentation
    with atheris.instrument_imports(include=["ferrum"]):
        target = load(name)
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_text(seed)
    campaign, began = Campaign(target, folder), time.process_time()

    def attempt(data):
        campaign.attempt(data)
        if (spent := time.process_time() - began) >= seconds:
            print(
                f"{name}: {spent:.0f} s, {campaign.inputs:,} inputs, {campaign.accepted:,} "
                f"accepted, {len(campaign.findings)} findings",
                flush=True,
            )
            os._exit(bool(campaign.findings))  # libFuzzer never returns

    def mutate(data, most, seed):
        random = Random(seed)
        roll = random.random()
        if roll < 0.1:
            return atheris.Mutate(data, min(most, len(data) + 64))
        # Most of the corpus is refused early, each input in its own way, and so are its mutations.
        if roll < 0.35:
            data = random.choice(target.SEEDS).encode()
        elif roll < 0.6 and campaign.sound:
            data = random.choice(campaign.sound)
        return mutated(target, data, random)[:most]

    flags = [f"-max_len={MOST_BYTES}", "-entropic_scale_per_exec_time=1", "-rss_limit_mb=4096"]
    flags += [f"-artifact_prefix={folder}/", "-report_slow_units=1200", "-mutate_depth=2"]
    atheris.Setup([name, *flags, str(corpus)], attempt, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--seconds", type=float, default=600, help="of processor time")
    parser.add_argument("--folder", type=Path, help="for findings, and a corpus to go on from")
    parser.add_argument("--replay", type=Path, metavar="FILE")
    given = parser.parse_args()
    if given.replay:
        target = load(given.name)
        with limited():
            print("accepted" if target.run(given.replay.read_bytes()) else "refused")
    else:
        fuzz(given.name, given.seconds, given.folder or Path(tempfile.mkdtemp(prefix="fuzz-")))


if __name__ == "__main__":
    main()
