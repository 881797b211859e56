"""Never run: mypy checks that it knows the sync client's arguments, results and streams."""

from typing import assert_type

from ferrum.client import connect_sync

with connect_sync(["."], address="localhost:7431", token="t") as ferrum:
    assert_type(ferrum.coding.read_file(path="a").content, str)
    for event in ferrum.agent.watch_run(run_id="1"):
        assert_type(event.run.tasks[0].attempts, int)
    ferrum.coding.read_file(path="a", limit="1")  # type: ignore[arg-type]
    _ = ferrum.coding.read_file(path="a").text  # type: ignore[attr-defined]
connect_sync(adress="localhost:7431")  # type: ignore[call-arg]
