import pytest

from ferrum.client.errors import InvalidArgumentError, PreconditionError
from ferrum.services.inference.chat_template import ChatTemplate
from ferrum.services.inference.engine import Prompt, Turn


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
