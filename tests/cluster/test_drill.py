from tests.cluster.drill import Drill
from tests.postgres import postgres_server


async def test_nothing_is_lost_on_postgresql(tmp_path, environ):
    with postgres_server(fsync=True) as postgres:
        await (drill := Drill(1, postgres)).run(tmp_path, environ, kills=3)
    assert drill.faults == {"server": 1, "daemon": 1, "worker": 1, "crash": 1}


async def test_nothing_is_lost_on_sqlite(tmp_path, environ):
    await (drill := Drill(2)).run(tmp_path, environ, kills=3)
    assert drill.faults == {"server": 1, "daemon": 1, "worker": 1}
