from dataclasses import replace

import pytest

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import CallContext, InvalidArgumentError
from ferrum.core.settings import Settings
from ferrum.services.inference.names import DEFAULT
from ferrum.services.inference.routes import Routes
from tests.support import write_files

SONNET = "claude-sonnet-4-6"
OLLAMA_NEXT = {"FERRUM_MODEL": SONNET, "FERRUM_FALLBACK_MODELS": "ollama/a"}


def routes(environ, pulled=False):
    settings = Settings.load(environ)
    return Routes(settings, CallContext.local([], environ), lambda model: pulled)


@pytest.mark.parametrize(
    ("variables", "pulled", "summary", "code"),
    [
        ({"ANTHROPIC_API_KEY": "k", "OPENAI_API_KEY": "k"}, False, [DEFAULT], [DEFAULT]),
        ({"FERRUM_MODEL": "anthropic"}, False, [SONNET], [SONNET]),
        ({"FERRUM_MODEL": "anthropic"}, True, [DEFAULT, SONNET], [SONNET]),
        ({"FERRUM_ANTHROPIC_MODEL": "claude-x"}, False, [DEFAULT], ["claude-x", DEFAULT]),
        ({"FERRUM_FALLBACK_MODELS": "openai/a"}, False, *[[DEFAULT, "openai/a"]] * 2),
        (
            {"FERRUM_MODEL": SONNET, "FERRUM_FALLBACK_MODELS": " openai/a , b/c,"},
            True,
            ["b/c", SONNET, "openai/a"],
            [SONNET, "openai/a", "b/c"],
        ),
        ({"FERRUM_ROUTE_CODE": "ollama/a"}, False, [DEFAULT], ["ollama/a"]),
        (OLLAMA_NEXT, True, ["ollama/a", SONNET], [SONNET, "ollama/a"]),
        (OLLAMA_NEXT | {"OLLAMA_HOST": "box.invalid"}, False, *[[SONNET, "ollama/a"]] * 2),
        ({"FERRUM_MODEL": "ollama/a"}, True, ["ollama/a"], ["ollama/a"]),
        ({"FERRUM_MODEL": "ollama/a:cloud"}, True, [DEFAULT, "ollama/a:cloud"], ["ollama/a:cloud"]),
        (
            {"FERRUM_MODEL": "ollama/a", "FERRUM_ANTHROPIC_MODEL": SONNET},
            False,
            ["ollama/a"],
            [SONNET, "ollama/a"],
        ),
    ],
)
def test_each_purpose_has_its_route(environ, variables, pulled, summary, code):
    found = routes(environ | variables, pulled)

    assert (found.of(pb.PURPOSE_SUMMARY), found.of(pb.PURPOSE_CODE)) == (summary, code)


def test_a_named_model_has_only_the_requests_own_fallbacks(environ):
    found = routes(environ | {"FERRUM_FALLBACK_MODELS": SONNET})

    assert found.chain("a/b", pb.PURPOSE_CODE, "c/d", "a/b", "") == ["a/b", "c/d"]


def test_routes_come_from_the_users_file_and_a_callers_own_come_first(environ, tmp_path):
    file = 'route_code = ["a/b", "c/d"]\nroute_files = "e/f"\n'
    write_files(tmp_path / "user/.config/ferrum", {"ferrum.toml": file})
    context = replace(CallContext(), routing={"FERRUM_ROUTE_FILES": "g/h"})

    found = Routes(Settings.load(environ), context, lambda model: False)

    assert (found.of(pb.PURPOSE_CODE), found.of(pb.PURPOSE_FILES)) == (["a/b", "c/d"], ["g/h"])
    write_files(tmp_path / "user/.config/ferrum", {"ferrum.toml": "route_code = [1]"})
    with pytest.raises(InvalidArgumentError, match=r"route_code in .* a list of them"):
        Settings.load(environ)
