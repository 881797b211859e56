async def test_the_plain_routes_store_search_consolidate_and_replay(doors):
    async def post(path, **body):
        reply = await doors.http.post(path, json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    session = (await post("/session/open"))["session_id"]
    stored = await post("/memory/store", text="Builds need Java 21", session_id=session)
    await doors.call("session_append", session_id=session, text="Java 17 fails")
    assert (await post("/session/close", session_id=session))["consolidated"] == 1
    best, _ = (await post("/memory/search", query="builds java"))["results"]
    assert (best["id"], best["text"]) == (stored["id"], "Builds need Java 21")
    logged = await post("/experience", task="Upgrade Java", reward=0.5)
    replayed = await doors.http.get("/replay?strategy=priority&limit=1&seed=1&beta=1")
    [sample] = replayed.json()["samples"]
    assert (sample["episode"]["id"], sample["weight"]) == (logged["id"], 1)


async def test_half_a_surrogate_pair_is_refused_by_name(doors):
    for path, field in (("/memory/store", "text"), ("/memory/search", "query")):
        body, headers = f'{{"{field}": "a\\ud83d"}}', {"content-type": "application/json"}
        reply = await doors.http.post(path, content=body, headers=headers)
        assert (reply.status_code, "surrogate" in reply.json()["error"]) == (400, True)
