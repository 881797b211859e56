from dataclasses import replace

import pytest

from ferrum.client import CallContext, InvalidArgumentError, PermissionDeniedError
from ferrum.client.context import OPERATOR, USE


def test_only_allowed_variables_travel_and_keys_are_never_shown(workspace):
    environ = {"PATH": "/bin", "LC_ALL": "C", "AWS_SECRET": "s", "ANTHROPIC_API_KEY": "sk-1"}
    context = CallContext.local([workspace], environ)
    assert context.environment == {"PATH": "/bin", "LC_ALL": "C"}
    assert context.providers == {"ANTHROPIC_API_KEY": "sk-1"}
    assert "sk-1" not in repr(context)


def test_a_context_survives_the_wire(context, workspace):
    sent = replace(context, origin=workspace / "\udcff", deadline=1.5, providers={"KEY": "é"})
    assert CallContext.from_bytes(sent.to_bytes()) == sent


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"[]",
        b"[" * 9999,
        b'{"scopes": 1}',
        b'{"roots": ["\\u0000"]}',
        b'{"deadline": NaN}',
        b'{"trace_id": "x"}',
        b'{"model": 1}',
    ],
    ids=lambda data: data[:20],
)
def test_a_malformed_context_is_refused(data):
    with pytest.raises(InvalidArgumentError, match="malformed"):
        CallContext.from_bytes(data)


def test_nested_calls_never_hold_the_operator_scope():
    assert CallContext(scopes=frozenset({USE, OPERATOR})).nested().scopes == {USE}


def test_roots_only_narrow(context, workspace, tmp_path):
    assert context.within(workspace / "src").roots == (workspace / "src",)
    with pytest.raises(PermissionDeniedError):
        context.within(tmp_path)
    with pytest.raises(PermissionDeniedError):
        context.in_clone(tmp_path / "clone", origin=tmp_path / "other")


def test_a_root_must_be_a_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InvalidArgumentError, match="absent does not exist"):
        CallContext.local([tmp_path / "absent"])
    with pytest.raises(InvalidArgumentError, match="file is not a folder"):
        CallContext.local([tmp_path / "file"])
