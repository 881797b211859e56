import asyncio
import json
from dataclasses import replace

import pytest
from jsonschema import validate
from openapi_spec_validator import OpenAPIV31SpecValidator
from prometheus_client.parser import text_string_to_metric_families

from ferrum.client.version import version
from ferrum.host import gate
from ferrum.host.catalogue import Catalogue
from ferrum.host.registry import SERVERS
from tests.anthropic_mock import AnthropicMock
from tests.host.test_mcp_cancellation import long_sleep, running
from tests.support import eventually, make_repository


async def test_a_tool_takes_json_however_the_shell_encodes_and_labels_it(doors, workspace):
    (workspace / "é.txt").write_text("hello")
    form = {"content-type": "application/x-www-form-urlencoded"}
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        body = '{"path": "é.txt"}\r\n'.encode(encoding)
        read = await doors.http.post("/tools/read_file", content=body, headers=form)
        assert read.json()["content"] == "hello", encoding
    assert (await doors.http.post("/tools/list_roots")).json() == {"roots": [str(workspace)]}


async def test_each_refusal_has_its_code_and_cause(doors):
    for request, body, code, words in [
        ("POST /tools/read_file", '{"path": "no.txt"}', 404, "no.txt"),
        ("POST /tools/read_file", '{"path": "../x"}', 403, "outside"),
        ("POST /tools/read_file", '{"path": 1}', 400, "`path` must be a string"),
        ("POST /tools/read_file", '{"\\ud800": 1}', 400, "unknown argument"),
        ("POST /tools/read_file", "{path}", 400, "not valid JSON"),
        ("POST /tools/read_file", "[]", 400, "a JSON object"),
        ("POST /tools/read_file", "[" * 100_000, 400, "nested too deeply"),
        ("POST /tools/list_dir?path=src", "", 400, "in the body"),
        ("POST /tools/readfile", "{}", 404, "did you mean read_file"),
        ("GET /tools/read_file", "", 405, "takes POST"),
        ("GET /nowhere", "", 404, "/openapi.json"),
        ("GET /episodes?limit=many", "", 400, "`limit` must be a whole number"),
        ("GET /episodes?limit=1&limit=2", "", 400, "not a list"),
        ("GET /runs/none/events", "", 404, "no run 'none'"),
    ]:
        refused = await doors.http.request(*request.split(), content=body)
        assert (refused.status_code, words in refused.json()["error"]) == (code, True), refused.text
    assert (await doors.call("read_file")).json()["field"] == "path"


async def test_plain_routes_take_the_body_the_query_and_the_path(doors):
    for task in ("first", "second"):
        logged = (await doors.http.post("/experience", json={"task": task})).json()
    page = (await doors.http.get("/episodes", params={"limit": 1})).json()
    assert [episode["task"] for episode in page["episodes"]] == ["second"]
    assert (await doors.http.get(f"/episodes/{logged['id']}")).json()["episode"]["task"] == "second"


class TestWithAModel:
    @pytest.fixture
    def server_context(self, context):
        with AnthropicMock(lambda request: "") as mock:
            providers = {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_BASE_URL": mock.url}
            yield replace(context, providers=providers, model="claude-test")

    async def test_a_stream_is_served_as_events(self, doors, workspace):
        make_repository(workspace, {"TASKS.md": "- [ ] Do it\n  budget: 1\n"})
        run = (await doors.call("agent_start", agent="steps")).json()["run_id"]
        stream = await doors.http.get(f"/runs/{run}/events")
        assert stream.headers["content-type"].startswith("text/event-stream")
        last = json.loads(stream.text.split("data: ")[-1])
        assert (last["run"]["id"], last["run"]["status"]) == (run, "finished")


async def test_a_client_that_leaves_ends_its_job(doors):
    call = asyncio.create_task(doors.call("run_command", argv=(argv := long_sleep())))
    await eventually(lambda: running(argv))
    call.cancel()
    await eventually(lambda: not running(argv))


async def test_a_token_has_a_limit_on_calls_in_flight(doors, monkeypatch):
    monkeypatch.setattr(gate, "MAX_CALLS_PER_TOKEN", 1)
    call = asyncio.create_task(doors.call("run_command", argv=(argv := long_sleep())))
    await eventually(lambda: running(argv))
    assert (await doors.call("list_roots")).status_code == 429
    assert (await doors.call("list_roots", await doors.issue())).status_code == 200
    call.cancel()


@pytest.mark.long
async def test_the_openapi_document_is_valid_and_true(doors):
    document = (await doors.http.get("/openapi.json")).json()
    OpenAPIV31SpecValidator(document).validate()
    paths = document["paths"]
    served = Catalogue.of([name for name, server in SERVERS.items() if not server.opt_in])
    assert {path for path in paths if path.startswith("/tools/")} == {
        f"/tools/{tool}" for tool in served.tools
    }
    assert paths["/episodes/{id}"]["get"]["parameters"][0]["name"] == "id"
    result = paths["/tools/list_dir"]["post"]["responses"]["200"]["content"]["application/json"]
    validate((await doors.call("list_dir")).json(), result["schema"])
    error = document["components"]["responses"]["Error"]["content"]["application/json"]
    validate((await doors.call("grep")).json(), error["schema"])


async def test_health_and_metrics(doors):
    health = (await doors.http.get("/health", headers={"authorization": ""})).json()
    assert health == {"status": "ok", "version": version(), "instance_id": doors.gate.instance_id}
    await doors.call("list_dir")
    await doors.call("list_dir", path="nowhere")
    await doors.call("list_dir", "wrong")
    families = text_string_to_metric_families((await doors.http.get("/metrics")).text)
    samples = {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}
    assert samples["ferrum_calls_total", "ListDir", "OK", "coding"] == 1
    assert samples["ferrum_calls_total", "ListDir", "NOT_FOUND", "coding"] == 1
    assert samples["ferrum_call_seconds_count", "ListDir", "coding"] == 2
    assert samples["ferrum_unauthenticated_total",] == 1
    assert samples["ferrum_calls_in_flight",] == 0
