"""Short ways to say what these tests say often."""

import contextlib

import psutil

from ferrum.api.inference.v1 import inference_pb2 as pb


def user(text):
    return [pb.Message(role=pb.ROLE_USER, content=text)]


async def pull(ferrum, model):
    return [step async for step in ferrum.inference.pull_model(model=model)]


def workers(module):
    """This process's living children that run a module of the inference service."""
    found = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if f"ferrum.services.inference.{module}" in child.cmdline():
                found.append(child)
    return found
