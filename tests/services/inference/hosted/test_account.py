"""Addresses and keys. Nothing is sent."""

import pytest

from ferrum.client import PreconditionError
from ferrum.services.inference import hosted, names
from ferrum.services.inference.hosted.account import Account


@pytest.mark.parametrize(
    ("written", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (' "0.0.0.0:80"\r\n', "http://127.0.0.1/v1"),
        (":8000", "http://127.0.0.1:8000/v1"),
        ("::", "http://[::1]:11434/v1"),
        ("[::1]:9", "http://[::1]:9/v1"),
        ("Box.example", "http://box.example:11434/v1"),
        ("box.example:9/ollama/", "http://box.example:9/ollama/v1"),
        ("https://box.example/v1/", "https://box.example/v1"),
        ("ollama.com", "https://ollama.com/v1"),
    ],
)
def test_ollama_host_is_read_as_people_write_it(written, url):
    providers = {"OLLAMA_HOST": written, "OLLAMA_API_KEY": "k"}
    assert str(Account.of(names.parse("ollama/m"), providers).url) == url


@pytest.mark.parametrize(
    ("name", "providers", "provider"),
    [
        ("claude-x", {"ANTHROPIC_API_KEY": "k"}, "anthropic"),
        ("deepseek/x", {"DEEPSEEK_API_KEY": "k"}, "deepseek"),
        ("openai/x", {"OPENAI_API_KEY": "k"}, "openai"),
        (
            "openai/x",
            {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "https://eu.api.openai.com"},
            "openai",
        ),
        ("openai/x", {"OPENAI_BASE_URL": "https://api.openai.com.example"}, "openai-compatible"),
        ("openai/x", {"OPENAI_BASE_URL": "http://localhost:1/v1"}, "openai-compatible"),
        ("ollama/x", {}, "local"),
        ("ollama/x:cloud", {}, "ollama"),
        ("ollama/x:120b-cloud", {}, "ollama"),
        ("ollama/x", {"OLLAMA_HOST": "box.example"}, "ollama"),
    ],
)
def test_only_the_makers_own_address_has_its_prices(name, providers, provider):
    assert hosted.connect(names.parse(name), providers).provider == provider


@pytest.mark.parametrize(
    ("name", "providers", "words"),
    [
        ("claude-x", {"OPENAI_API_KEY": "k"}, "set ANTHROPIC_API_KEY"),
        ("deepseek/x", {"OPENAI_API_KEY": "k"}, "set DEEPSEEK_API_KEY"),
        ("openai/x", {"OPENAI_API_KEY": " "}, "set OPENAI_API_KEY or OPENAI_BASE_URL"),
        ("ollama/x", {"OLLAMA_HOST": "https://ollama.com"}, "set OLLAMA_API_KEY"),
        ("openai/x", {"OPENAI_API_KEY": "“k”"}, "OPENAI_API_KEY has characters"),
        ("openai/x", {"OPENAI_BASE_URL": "localhost:8000"}, "OPENAI_BASE_URL must be"),
        ("ollama/x", {"OLLAMA_HOST": "box:port"}, "OLLAMA_HOST must be"),
        ("ollama/x", {"OLLAMA_HOST": "box:99999"}, "OLLAMA_HOST must be"),
        ("ollama/x", {"OLLAMA_HOST": "my box"}, "OLLAMA_HOST must be"),
    ],
)
def test_a_missing_or_malformed_variable_is_named(name, providers, words):
    with pytest.raises(PreconditionError, match=words):
        hosted.connect(names.parse(name), providers)
