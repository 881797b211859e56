"""What a query finds."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import pytest

from ferrum.engines.retrieval import dates, searcher

SHA = "9fceb02d0ae598e95dc970b74767f19372d61af8"
WANTED = {
    f"Reverted {SHA} on Friday": [
        SHA,
        SHA[:7],
        SHA[:12].upper(),
        f"what happened in commit {SHA[:7]}",
    ],
    "parseISODate drops the zone": [
        "parse_iso_date",
        "parseisodate",
        "iso date",
        "why does parseISODate fail?",
    ],
    "See MAX_RETRY_COUNT": ["maxRetryCount", "retry count"],
    "Logs go to ~/Downloads/transcripts": ["Downloads/transcripts", "Downloads\\transcripts"],
    "The parser is in C++": ["c++"],
    "The game is in C#": ["C#"],
    "Zoë's café is in Łódź": ["zoe cafe", "LODZ", "cafe\u0301"],
    "Я люблю программировать на Питоне": ["питон", "ПРОГРАММИРОВАТЬ"],
    "Ёлка стоит в саду": ["елка"],
    "我们明天去北京开会": ["北京", "谁去北京？"],
    "東京タワーに行きました": ["タワー", "ﾀﾜｰ"],
    "서울에서 회의가 있습니다": ["서울", "회의"],
    "Don't use agents here": ["don't use agents", 'agents AND NOT "use'],
    "error: foo at pytest -k": ["error: foo", "pytest -k", "text:foo^2 (*"],
    "To be or not to be": ["to be or not to be"],
}
RIVALS = [
    "The commit that happened on Friday was reverted",
    "Reverted 1a410efbd13591db07496601ebc7a059dd55cfe9 on Monday",
    "Parsing fails for some dates",
    "The kernel is in C",
    "Сегодня хорошая погода",
    "今天天气很好",
]


@pytest.mark.parametrize("mode", ["lexical", pytest.param("hybrid", marks=pytest.mark.long)])
async def test_names_hashes_and_scripts_are_found_and_no_query_is_syntax(
    request, start, settings, mode
):
    if mode == "hybrid":
        settings = replace(settings, embedding_model=request.getfixturevalue("embeddings"))
    process = start(settings)
    await process.add(*WANTED, *RIVALS)
    queries = {query: text for text, some in WANTED.items() for query in some}
    assert {query: (await process.find(query))[0] for query in queries} == queries
    assert process.found.mode == mode
    for query in ("", "*", "\0", "\ud800", "a " * 100_000, "x" * 100_000, "((("):
        assert all(text in (*WANTED, *RIVALS) for text in await process.find(query))


async def test_meaning_is_found_without_a_shared_word(embeddings, process):
    await process.add(
        "The deployment broke overnight", "I adopted a puppy", "Taxes are due in April"
    )
    assert (await process.find("new dog"))[0] == "I adopted a puppy"
    first, *_, last = process.found.hits
    assert (first.coverage, first.similarity > 0.4 > last.similarity) == (0, True)


async def test_an_answer_is_found_by_the_question_before_it(process):
    await process.add("Which database did we choose?", thread="a")
    await process.add("Lunch is at noon", thread="b")
    assert await process.find("database") == ["Which database did we choose?"]
    await process.add("Postgres, in the end", thread="a")
    assert await process.find("database") == [
        "Which database did we choose?",
        "Postgres, in the end",
    ]


async def test_what_is_removed_leaves_its_neighbours_windows(process):
    secret, _ = await process.add("The password is swordfish", "Noted", thread="a")
    assert len(await process.find("swordfish")) == 2
    await process.remove(secret)
    assert (await process.find("swordfish"), await process.find("noted")) == ([], ["Noted"])


async def test_a_lone_entry_isnt_beaten_for_having_no_neighbours(process):
    await process.add("Use tabs", "and", "tabs are wide in this very long sentence", thread="a")
    await process.add("Tabs indent")
    assert (await process.find("tabs indent"))[0] == "Tabs indent"


async def test_a_date_in_the_query_picks_among_equals(process, monkeypatch):
    now = datetime(2026, 3, 1, tzinfo=UTC)
    monkeypatch.setattr(searcher, "datetime", SimpleNamespace(now=lambda zone: now))
    times = {"A": datetime(2023, 5, 8, tzinfo=UTC), "B": datetime(2023, 7, 8, tzinfo=UTC)}
    for name, time in {
        **times,
        "C": now - timedelta(days=1),
        "D": now - timedelta(days=400),
    }.items():
        await process.add(f"Released build {name}", occurred_at=time)
    asked = {"on 8 May, 2023": "A", "2023-07-08": "B", "in May 2023": "A", "yesterday": "C"}
    assert {when: (await process.find(f"released {when}"))[0][-1] for when in asked} == asked


@pytest.mark.parametrize(
    ("query", "terms"),
    [
        ("May 8th, 2023", ["2023", "2023-5", "2023-5-8"]),
        ("the 3rd of Sept", ["0-9", "0-9-3"]),
        ("in ſeptember, yeſterday", []),
        ("in march", ["0-3"]),
        ("last month, last year", ["2025-12", "2025"]),
        ("last week", ["2025-w52"]),
        ("may I march on port 8080 at 25 degrees", []),
    ],
)
def test_dates_are_read_as_people_write_them(query, terms):
    assert dates.terms_in(query, date(2026, 1, 1)) == terms


@pytest.mark.parametrize("qualifying", [3, 2500])
async def test_a_filter_is_exact_however_low_its_rows_rank(process, qualifying):
    await process.add(*["apple apple"] * 3000)
    ids = await process.add(*["an apple among a good many other words"] * qualifying)
    await process.find("apple", among=lambda _: ids)
    assert len(found := {hit.id for hit in process.found.hits}) == min(qualifying, 10)
    assert found <= set(ids)


async def test_scopes_are_apart_unless_they_are_searched_together(process):
    await process.add("apple pie", heading="Recipes")
    await process.add("apple stock", scope="other")
    assert await process.find("apple recipe") == ["apple pie"]
    assert len(await process.find("apple", scopes=["s", "other", "empty"])) == 2
