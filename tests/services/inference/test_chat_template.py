import pytest

from ferrum.client.errors import InvalidArgumentError, PreconditionError
from ferrum.services.inference.chat_template import ChatTemplate
from ferrum.services.inference.engine import Prompt, Tool, ToolCall, Turn


def render(source, text="hi", system=""):
    prompt = Prompt(turns=(Turn("user", text),), system=system, max_tokens=1)
    return ChatTemplate(source, bos_token="<s>", eos_token="</s>").render(prompt)


def test_a_conversation_is_laid_out_as_transformers_would():
    source = """{{ bos_token }}
    {% for message in messages %}
        {% generation %}
{{ message.role }}={{ message.content | tojson }}{{ eos_token }}
        {% endgeneration %}
    {% endfor %}"""
    assert render(source, "<é>", "{{ 1 }}") == '<s>\nsystem="{{ 1 }}"</s>\nuser="<é>"</s>\n'


def test_the_date_is_fixed_and_thinking_is_off():
    assert render("{{ strftime_now('%d %B %Y') }} {{ enable_thinking }}") == "01 January 2026 False"


def test_a_template_may_refuse_a_conversation():
    with pytest.raises(InvalidArgumentError, match="roles must alternate"):
        render("{{ raise_exception('roles must alternate') }}")


@pytest.mark.parametrize("source", ["{% if %}", "{{ 1 + '' }}", "{{ messages.clear() }}"])
def test_a_broken_template_is_named_as_the_cause(source):
    with pytest.raises(PreconditionError, match="chat template"):
        render(source)


STRICT = """{% for message in messages %}
{% if (message.role == 'user') != (loop.index0 is even) %}
{{ raise_exception('roles must alternate') }}
{% endif %}
[{{ message.role }}]{{ message.content }}{% endfor %}"""
DROPPING = "{% for m in messages if m.role != 'system' %}[{{ m.role }}]{{ m.content }}{% endfor %}"
MOVING = DROPPING + "{% if messages[0].role == 'system' %}{{ messages[0].content }}{% endif %}"


@pytest.mark.parametrize("source", [STRICT, DROPPING, MOVING])
def test_without_a_place_of_its_own_the_system_text_opens_the_first_turn(source):
    assert render(source, system="Be brief.") == "[user]Be brief.\n\nhi"


def test_tools_calls_and_results_reach_a_template_that_knows_none():
    calls = (ToolCall("1", "read", {"path": "é"}), ToolCall("2", "read", {}))
    turns = (
        Turn("user", "Read."),
        Turn("assistant", "", calls),
        Turn("tool", "text", tool_call_id="1"),
        Turn("tool", "no path", tool_call_id="2", is_error=True),
        Turn("user", "Go on."),
        Turn("assistant", "Done."),
        Turn("user", "Thanks."),
    )
    template = ChatTemplate(STRICT, bos_token="", eos_token="")
    tools = (Tool("read", "Reads a file", {"type": "object"}),)
    opening, text = (
        template.render(Prompt(turns=part, tools=tools, max_tokens=1))
        for part in (turns[:1], turns)
    )
    assert '"Reads a file"' in opening
    assert text == opening + (
        '[assistant]{"name": "read", "arguments": {"path": "é"}}\n'
        '{"name": "read", "arguments": {}}'
        "[user]The tool read returned:\ntext\n\nThe tool read failed:\nno path\n\nGo on."
        '[assistant]{"name": "reply", "arguments": {"text": "Done."}}[user]Thanks.'
    )
