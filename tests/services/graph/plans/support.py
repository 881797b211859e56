import time
from contextlib import suppress

from ferrum.client import PreconditionError, UnavailableError
from ferrum.graph import Graph, NewStep


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


def steps(**after):
    """`steps(a="", b="a", c="ab")`: a string is the keys of one letter that the step waits for."""
    return [NewStep(key, f"Do {key}", list(keys)) for key, keys in after.items()]


def statuses(plans, id):
    return {step.key: step.status for step in plans.get(id).steps}


def do(plans, id, key, success=True, **details):
    return plans.finish(plans.claim(id, "ann", key=key).token, success, **details)


def drain(file, id, agent, pipe, stalls):
    """A process that, once told to, works the plan and sends the key of each step it finishes."""
    plans = Graph(file).plans
    pipe.recv()
    while True:
        # On a busy machine a lease can run out, and so can the wait for SQLite's unfair lock.
        with suppress(PreconditionError, UnavailableError):
            if not (claim := plans.claim(id, agent, lease_seconds=0.5)):
                if claim.reason != "waiting":
                    return
                time.sleep(0.01)
            elif stalls:
                pipe.send(claim.token)
                pipe.recv()
            else:
                plans.finish(claim.token, True)
                pipe.send(claim.key)
