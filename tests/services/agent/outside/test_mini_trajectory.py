"""What is read from mini-swe-agent's file. The program itself takes seconds to start."""

import json

from ferrum.services.agent.executors.outside.agent import Trouble, Usage
from ferrum.services.agent.executors.outside.mini_trajectory import MiniListener


def test_usage_and_a_refusal_are_seen_while_it_runs_and_only_once(tmp_path):
    listener, messages = MiniListener(file := tmp_path / "t.json", "openai", "m", None), []

    def after(message):
        messages.append(message)
        file.write_text(json.dumps({"messages": messages}))
        return [one for one in listener.look(ended=False) if isinstance(one, Usage | Trouble)]

    usage = {"prompt_tokens": 9, "completion_tokens": 2}
    assert after({"role": "assistant", "extra": {"response": {"usage": usage}}}) == [
        Usage(provider="openai", model="m", input_tokens=9, output_tokens=2)
    ]
    refusal = {"exit_status": "AuthenticationError", "exception_str": "Expired"}
    assert after({"role": "exit", "extra": refusal}) == [Trouble("Expired", 401)]
