"""What a run says before it begins."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.inference.v1.inference_pb2 import DescribeModelResponse
from ferrum.client import CallContext, UnavailableError
from ferrum.services.agent.executors.choice import choose_executor
from ferrum.services.agent.spending import caps_in_words


@pytest.mark.parametrize(
    ("download_bytes", "agent", "installed", "is_suggested"),
    [
        (9, "", "codex", True),
        (0, "", "codex", False),
        (9, "steps", "codex", False),
        (9, "", "vi", False),
    ],
)
async def test_an_installed_agent_is_suggested_before_a_download_that_nobody_chose(
    tmp_path, download_bytes, agent, installed, is_suggested
):
    (tmp_path / installed).touch(0o755)
    described = DescribeModelResponse(model="a/b", download_bytes=download_bytes)
    ferrum = SimpleNamespace(
        context=CallContext.local([], {"PATH": str(tmp_path)}),
        inference=SimpleNamespace(describe_model=AsyncMock(return_value=described)),
    )
    _, notes = await choose_executor(ferrum, pb.StartRunRequest(agent=agent))
    assert ("--agent codex" in " ".join(notes)) == is_suggested


async def test_it_is_suggested_too_when_the_model_is_out_of_reach(tmp_path):
    (tmp_path / "claude").touch(0o755)
    ferrum = SimpleNamespace(
        context=CallContext.local([], {"PATH": str(tmp_path)}),
        inference=SimpleNamespace(describe_model=AsyncMock(side_effect=UnavailableError("no hub"))),
    )
    with pytest.raises(UnavailableError, match=r"no hub\. .*--agent claude"):
        await choose_executor(ferrum, pb.StartRunRequest())


def test_a_run_that_can_spend_says_when_it_has_no_cap():
    paid = pb.Executor(login="ANTHROPIC_API_KEY", enforcement=pb.ENFORCEMENT_RESERVED)
    assert "no cap" in caps_in_words(pb.StartRunRequest(), paid)
    assert "no cap" not in caps_in_words(pb.StartRunRequest(caps=pb.Caps(usd="1")), paid)
