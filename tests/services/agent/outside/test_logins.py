import json
import os

import pytest

from ferrum.services.agent.executors.outside.logins import LentLogin

FIRST = {"OPENAI_API_KEY": None, "tokens": {"access_token": "a1", "refresh_token": "r1"}}
SECOND = {"OPENAI_API_KEY": None, "tokens": {"access_token": "a2", "refresh_token": "r2"}}


@pytest.fixture
def real(tmp_path):
    (tmp_path / "kept.json").write_text(json.dumps(FIRST))
    (tmp_path / "real.json").symlink_to("kept.json")
    return tmp_path / "real.json"


def lent(real, name):
    login = LentLogin(real, copy := real.with_name(name))
    assert login.reconcile() == json.loads(copy.read_text()) == FIRST
    return login, copy


def test_a_renewal_reaches_the_user_and_the_other_tasks(real):
    (one, copy), (other, others_copy) = lent(real, "one"), lent(real, "other")
    copy.write_text(json.dumps(SECOND))
    for login in (other, one, other, one):
        login.reconcile()
    assert [json.loads(file.read_text()) for file in (real, copy, others_copy)] == [SECOND] * 3
    assert real.is_symlink()


@pytest.mark.parametrize(
    "text", ["", '{"tokens": {"acc', "{}", "[]", '{"tokens": {"access_token": "a2"}}']
)
def test_a_broken_or_emptied_copy_does_not_log_the_user_out(real, text):
    login, copy = lent(real, "copy")
    copy.write_text(text)
    login.reconcile()
    assert json.loads(real.read_text()) == FIRST


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("other")])
def test_a_copy_that_is_no_plain_file_is_passed_over(real, make):
    login, copy = lent(real, "copy")
    real.with_name("other").write_text(json.dumps(SECOND))
    copy.unlink()
    make(copy)
    assert login.reconcile() == json.loads(real.read_text()) == FIRST


def test_a_user_who_logged_out_stays_so(real):
    login, copy = lent(real, "copy")
    real.resolve().unlink()
    copy.write_text(json.dumps(SECOND))
    login.reconcile()
    assert not real.exists()
