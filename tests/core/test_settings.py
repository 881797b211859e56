import os
from pathlib import Path

import pytest

from ferrum.client import InvalidArgumentError, PreconditionError
from ferrum.core.settings import RepositorySettings, Settings
from tests.support import write_files


def save_user_file(environ, content):
    write_files(environ["XDG_CONFIG_HOME"], {"ferrum/ferrum.toml": content})


def test_a_variable_wins_over_the_users_file(environ):
    save_user_file(environ, 'model = "saved"\nsandbox = "Landlock"\nworkspace_roots = ["/a"]\n')
    settings = Settings.load(environ | {"FERRUM_MODEL": "given"})
    assert (settings.model, settings.sandbox) == ("given", "landlock")
    assert settings.workspace_roots == (Path("/a"),)


@pytest.mark.parametrize("key", ["fetch_allow", "chain_urls", "a2a_tokens"])
def test_what_has_commas_in_a_variable_may_be_a_list_in_the_file(environ, key):
    save_user_file(environ, f'{key} = ["a", "b"]')
    assert getattr(Settings.load(environ), key) == "a,b"


def test_roots_are_separated_like_a_path(environ):
    settings = Settings.load(
        environ | {"FERRUM_WORKSPACE_ROOTS": f"/a b{os.pathsep}/c{os.pathsep}"}
    )
    assert settings.workspace_roots == (Path("/a b"), Path("/c"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_users_file_may_be_saved_as_windows_does(environ, encoding):
    save_user_file(environ, '# réglages\r\nmodel = "modèle"\r\n'.encode(encoding))
    assert Settings.load(environ).model == "modèle"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("modle = 'x'", "can't set 'modle'; it takes"),
        ("home = '/elsewhere'", "can't set 'home'"),
        ("model = ", "not valid TOML"),
        ("model = 3", "must be text, not 3"),
        ("sandbox = 'none'", "use one of auto, bubblewrap, landlock"),
        ("daemon_idle_seconds = 0", "at least 2"),
        ("patience_seconds = inf", "a number of seconds"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(environ, content, message):
    save_user_file(environ, content)
    with pytest.raises(InvalidArgumentError, match=message) as raised:
        Settings.load(environ)
    assert "ferrum.toml" in str(raised.value)


def test_the_data_folder_is_private(settings):
    assert settings.folder("db").stat().st_mode & 0o077 == 0
    assert settings.home.stat().st_mode & 0o077 == 0


def test_a_data_folder_that_cant_be_made_names_the_remedy(settings):
    settings.home.write_text("a file")
    with pytest.raises(PreconditionError, match="set FERRUM_HOME"):
        settings.folder("db")


def test_a_repository_names_its_test_command(workspace):
    write_files(workspace, {"ferrum.toml": "test_command = \"make 'unit tests'\""})
    assert RepositorySettings.load(workspace).test_command == ("make", "unit tests")


@pytest.mark.parametrize("key", ["workspace_roots", "model", "sandbox", "database_url"])
def test_a_repository_cant_widen_anything(workspace, key):
    write_files(workspace, {"ferrum.toml": f'{key} = "/"'})
    with pytest.raises(InvalidArgumentError, match=f"can't set '{key}'"):
        RepositorySettings.load(workspace)
