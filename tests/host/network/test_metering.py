from tests.host.network.conftest import bearer

CALL = {"provider": "anthropic", "model": "claude-sonnet-4-6"}


async def test_usage_comes_in_at_every_door_and_is_charged_to_its_token(doors):
    raw = {"input_tokens": 1000, "output_tokens": 0, "cache_creation": None}
    assert (await doors.http.post("/usage", json=CALL | {"usage": raw})).json()["cost"] == "0.003"
    async with doors.mcp() as client:
        result = await client.call_tool("usage_record", CALL | {"output_tokens": 1000})
    assert result.structured_content["cost"] == "0.015"
    async with doors.client() as ferrum:
        assert (await ferrum.metering.record_usage(**CALL, cache_read_tokens=1)).cost == "0.0000003"

    (group,) = (await doors.call("usage_report", by=["token"])).json()["groups"]
    assert (group["group"], group["cost"]) == ({"token": "token:test"}, "0.0180003")
    other = await doors.http.post("/usage/report", json={}, headers=bearer(await doors.issue()))
    assert other.json()["total"]["calls"] == 0
    assert (await doors.http.post("/usage", json=CALL | {"input_tokens": -1})).status_code == 400
