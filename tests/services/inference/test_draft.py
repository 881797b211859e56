import json
import random

import pytest

from ferrum.client.errors import PreconditionError
from ferrum.services.inference.draft import Draft
from ferrum.services.inference.engine import Prompt, StopReason, Tool, Usage

TOOLS = (Tool("f", "", {}),)


def write(output, chance, last=StopReason.END_TURN, **options):
    """The streamed pieces and the reply, when the output comes in random tokens."""
    draft = Draft(Prompt(turns=(), max_tokens=1, streamed=True, **options), "tier", Usage())
    events = []
    while not draft.ended:
        size = chance.randint(1, 3)
        token, output = output[:size], output[size:]
        draft.add(token, Usage(), None if output else last)
        events += draft.news()
    return [event for event in events if isinstance(event, str)], events[-1]


def test_pieces_join_to_the_text_and_hold_nothing_of_a_stop_string():
    chance = random.Random(0)
    for _ in range(500):
        text, stop = ("".join(chance.choices("abé", k=k)) for k in (12, chance.randint(1, 4)))
        pieces, reply = write(text, chance, StopReason.MAX_TOKENS, stop=("zz", stop))
        assert "".join(pieces) == reply.text == text.partition(stop)[0]
        assert (reply.stop_reason is StopReason.STOP_SEQUENCE) == (stop in text)


def test_an_answer_is_decoded_as_it_comes():
    chance = random.Random(0)
    for _ in range(300):
        answer = "".join(chance.choices('a"\\u\n}é😀\0', k=12))
        action = json.dumps(
            {"name": "reply", "arguments": {"text": answer}}, ensure_ascii=chance.random() < 0.5
        )
        pieces, reply = write(action, chance, tools=TOOLS)
        assert "".join(pieces) == reply.text == answer
        assert len(pieces) > 1
        assert (reply.stop_reason, reply.tool_calls) == (StopReason.END_TURN, ())


def test_half_a_surrogate_pair_is_replaced():
    action = r'{"name": "reply", "arguments": {"text": "\ud83d!"}}'
    assert write(action, random.Random(0), tools=TOOLS)[1].text == "\ufffd!"


def test_a_call_is_never_text_whether_whole_or_cut_off():
    action = '{"name": "reply", "arguments": {"text": "stop"}}'
    # It has the name that answers otherwise go by.
    tools = (Tool("reply", "", {}),)
    pieces, reply = write(action, random.Random(0), tools=tools, stop=("stop",))
    assert (pieces, reply.text, reply.stop_reason) == ([], "", StopReason.TOOL_USE)
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [
        ("reply", {"text": "stop"})
    ]
    pieces, reply = write(action[:-2], random.Random(0), StopReason.MAX_TOKENS, tools=tools)
    assert (pieces, reply.text, reply.tool_calls) == ([], "", ())
    assert reply.stop_reason is StopReason.MAX_TOKENS


@pytest.mark.parametrize(
    "output", ["Sure!", "[]", '{"name": "f"}', '{"name": "reply", "arguments": {}}']
)
def test_output_that_is_no_action_is_an_error(output):
    with pytest.raises(PreconditionError, match="couldn't hold the model"):
        write(output, random.Random(0), tools=TOOLS)
