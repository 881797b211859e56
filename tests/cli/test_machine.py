from tests.services.runner.support import set_policy


def test_a_machine_is_bound_by_the_folder_in_which_it_is_created(
    cli, no_daemon, home, workspace, tmp_path
):
    (saved := tmp_path / "saved").mkdir()
    set_policy(home, f'[repository."{workspace}"]\nsandbox = "gvisor"')

    created = cli("machine", "create", "dev", code=1, FERRUM_WORKSPACE_ROOTS=str(saved))

    assert "set to gvisor" in created.stdout


def test_a_used_up_quota_names_its_setting(cli, no_daemon):
    cli("machine", "create", "dev")
    cli("machine", "snapshot", "dev")

    refused = cli("machine", "snapshot", "dev", code=2, FERRUM_MAX_MACHINE_SNAPSHOTS="1")

    assert "raise FERRUM_MAX_MACHINE_SNAPSHOTS" in refused.stderr
