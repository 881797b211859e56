import json
import os
import sys
from dataclasses import replace

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.client import (
    Ferrum,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    to_json,
)
from ferrum.services.review import baseline, job
from ferrum.services.review.engine.analysis import Analysis
from ferrum.services.review.engine.project import Project
from ferrum.services.review.java import JAVA
from ferrum.services.review.reports import markdown
from tests.services.review.support import (
    CONTROLLER,
    SHOP,
    STORE,
    analysed,
    flaws,
    in_a_class,
    places,
)
from tests.support import SHARED_DATA, git, make_repository, require, write_files

INJECTION = ("sql-injection", "src/Store.java", 8)
COMPARISON = 'boolean is(String s) { return s == "a"; }'


@pytest.fixture
def review(dispatcher, context):
    return Ferrum(dispatcher, context).review.review_code


async def test_findings_come_worst_first_with_their_way_from_source_to_sink(ferrum, workspace):
    write_files(workspace, SHOP | {"A.java": in_a_class(COMPARISON), "notes.txt": COMPARISON})

    found = await ferrum.review.review_code()

    assert places(found) == [INJECTION, ("string-identity", "A.java", 2)]
    first = to_json(found)["findings"][0]
    assert (first["category"], first["severity"], first["cwe"]) == ("security", "critical", 89)
    assert [(step["path"][4:], step["line"]) for step in first["flow"]] == [
        *(("Orders.java", 8), ("Orders.java", 9), ("Store.java", 7), ("Store.java", 8))
    ]
    assert found.summary == "2 findings (1 critical, 1 medium) in 3 files."


async def test_one_file_is_reviewed_with_the_rest_of_its_repository_in_view(review, workspace):
    ignored = {".gitignore": "build/", "build/B.java": in_a_class(COMPARISON)}
    make_repository(workspace, SHOP | ignored | {"A.java": in_a_class(COMPARISON)})

    assert places(await review(paths=["src/Store.java"])) == [INJECTION]
    assert (await review()).files == 3


async def test_since_a_base_only_what_a_change_touches_is_reported(review, workspace):
    harmless = CONTROLLER.replace("named(name)", 'named("x")')
    old = in_a_class(f"{COMPARISON}\n\n\nint a;")
    make_repository(
        workspace, SHOP | {"src/Orders.java": harmless, "Old é.java": old, "M.java": old}
    )
    git(workspace, "switch", "--create", "work")
    git(workspace, "mv", "M.java", "Moved.java")
    write_files(workspace, {"Old é.java": old.replace("int a;", COMPARISON)})
    git(workspace, "commit", "--all", "--message=Work")
    write_files(workspace, {"src/Orders.java": CONTROLLER, "New.java": in_a_class(COMPARISON)})

    assert places(await review(base="main")) == [
        INJECTION,
        ("string-identity", "New.java", 2),
        ("string-identity", "Old é.java", 5),
    ]
    for wrong in ("mian", "--output=x"):
        with pytest.raises(NotFoundError, match="is no commit or branch"):
            await review(base=wrong)


async def test_removing_a_check_is_a_change_to_the_flow_that_it_guarded(review, workspace):
    checked = STORE.replace(
        "        String sql", "        Integer.parseInt(name);\n        String sql"
    )
    make_repository(workspace, SHOP | {"src/Store.java": checked})
    assert not flaws(analysed(workspace, SHOP | {"src/Store.java": checked}))
    write_files(workspace, SHOP)

    assert places(await review(base="HEAD")) == [INJECTION]


async def test_what_a_change_causes_on_another_line_is_reported_too(review, workspace):
    old = in_a_class(f'int f() {{\nString s = "x";\ngo();\nreturn s.length();\n}}\n{COMPARISON}')
    make_repository(workspace, {"A.java": old})
    write_files(workspace, {"A.java": "// ferrum-ignore: nul\n" + old.replace('"x"', "null")})

    found = await review(base="HEAD")

    assert places(found) == [("null-dereference", "A.java", 6)]
    assert found.notes == ["A.java:1 silences nul, which is no rule."]


def test_comments_and_annotations_silence_what_they_name_where_they_stand(tmp_path):
    lines = [
        f"{COMPARISON} // ferrum-ignore",
        COMPARISON,
        "// ferrum-ignore: weak-hash, string-identity -- they are interned",
        COMPARISON,
        f"{COMPARISON} /* ferrum-ignore: weak-hash */",
        f'@SuppressWarnings({{"unchecked", "ferrum:bug"}})\n{COMPARISON}',
        f'String x = "// ferrum-ignore"; {COMPARISON}',
        f"// ferrum-ignore since it is old\n@Override\n{COMPARISON}",
    ]
    whole = "// ferrum-ignore-file: string-identity\n" + in_a_class(COMPARISON)

    outcome = analysed(tmp_path, {"A.java": in_a_class("\n".join(lines)), "B.java": whole})

    assert ([hit.place.line for hit in outcome.hits], outcome.suppressed) == ([3, 6, 9], 5)


async def test_a_baseline_hides_what_moves_but_not_another_like_it(review, workspace):
    write_files(workspace, {"A.java": in_a_class(COMPARISON)})
    saved = baseline.document((await review()).findings).replace("\n", "\r\n").encode("utf-16")
    moved = in_a_class(f"\n\n    {COMPARISON}\n{COMPARISON}")
    write_files(workspace, {baseline.FILE_NAME: saved, "A.java": moved})

    found = await review()

    assert (places(found), found.baselined) == ([("string-identity", "A.java", 5)], 1)
    assert (await review(no_baseline=True)).total == 2


async def test_a_baseline_doesnt_hide_a_changes_own_flaw_on_an_equal_line(review, workspace):
    def flawed(name):
        return f"""@GetMapping Object {name}(@RequestParam String sql, Statement statement) {{
            return statement.executeQuery(sql);\n}}\nboolean {name}(String s) {{
            return s == "a";\n}}\n"""

    make_repository(workspace, {"A.java": in_a_class(f"int a;\n{flawed('old')}")})
    write_files(workspace, {baseline.FILE_NAME: baseline.document((await review()).findings)})
    write_files(workspace, {"A.java": in_a_class(f"{flawed('fresh')}int a;\n{flawed('old')}")})

    assert places(await review(base="HEAD")) == [
        ("sql-injection", "A.java", 3),
        ("string-identity", "A.java", 6),
    ]


def test_a_constant_is_followed_into_a_file_that_isnt_under_review(tmp_path):
    files = {
        "Settings.java": 'class Settings { static final String DIGEST = "MD5"; }',
        "A.java": in_a_class("Object f() { return MessageDigest.getInstance(Settings.DIGEST); }"),
    }
    write_files(tmp_path, files)

    outcome = Analysis(Project(tmp_path, sorted(files), JAVA), {"Settings.java": None}, str).run()

    assert [(hit.rule, hit.place.path) for hit in outcome.hits] == [("weak-hash", "A.java")]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"paths": ["gone"]}, NotFoundError, "gone does not exist"),
        ({"paths": ["../data"]}, PermissionDeniedError, "outside"),
        ({"paths": ["bad.json"]}, InvalidArgumentError, "only .java"),
        ({"only": ["sql-injectoin"]}, InvalidArgumentError, "did you mean sql-injection"),
        ({"baseline": "bad.json"}, InvalidArgumentError, "is no baseline"),
        ({"baseline": "none.json"}, NotFoundError, "does not exist"),
        ({"baseline": "../b.json"}, PermissionDeniedError, "outside"),
        ({"baseline": "b.json", "no_baseline": True}, InvalidArgumentError, "only one"),
        ({"cancel": True}, InvalidArgumentError, "needs the `id`"),
        ({"explain": 1, "budget": "much"}, InvalidArgumentError, "no amount"),
    ],
)
async def test_a_wrong_call_names_its_cause(review, workspace, arguments, error, words):
    write_files(workspace, {"bad.json": "[1]"})
    with pytest.raises(error, match=words):
        await review(**arguments)


async def test_a_secret_is_in_no_part_of_any_report(review, workspace):
    secret, key = "made-up-4-this", "71, 72, 73"
    members = f"""
    String k = "{secret}"; boolean is(String s) {{ return s == "a"; }} // it is {secret}
    void open() {{ DriverManager.getConnection("url", "user", k); }} // ferrum-ignore
    void join() {{ source.setPassword("half-1-" + K.REST); String myToken = pick("{secret}2"); }}
    static class K {{ static final String REST = "{key}"; }}
    Object key() {{ return new SecretKeySpec(new byte[] {{
        {key}}}, "AES"); }}"""
    write_files(workspace, {"A.java": in_a_class(members)})

    id = (await review()).id
    reports = [str(await review(id=id, format=form)) for form in pb.Format.values()]

    assert all("hardcoded-secret" in one for one in reports)
    assert not any(secret in one or key in one for one in reports)


async def test_files_as_people_save_them_give_the_same_findings(review, workspace):
    code = in_a_class(f"/* café */ {COMPARISON}")
    files = {
        "A.java": code,
        "B.JAVA": code.replace("\n", "\r\n").encode("utf-8-sig"),
        "C.java": code.encode("utf-16"),
        "D.java": code.replace("\n", "\r").encode("cp1252"),
        # The name of a file with a generator is looked for in every other.
        os.fsdecode(b"\xe9.java"): code + "// Math.random()",
    }
    write_files(workspace, files)

    found = (await review()).findings

    assert [(one.line, one.column, one.frame[1]) for one in found] == [
        (2, 42, f"/* café */ {COMPARISON}")
    ] * len(files)


@pytest.mark.long
async def test_what_cant_be_wholly_analysed_is_listed_and_the_rest_is_reviewed(review, workspace):
    locals = "".join(f"if (a > {n}) x{n % 900} = x{n % 7} + s;\n" for n in range(15_000))
    files = {
        "Broken.java": in_a_class(f"{COMPARISON}\nvoid f( {{ int = ; }}"),
        "Binary.java": bytes(range(256)),
        "Deep.java": in_a_class(
            f"{COMPARISON} @GetMapping int f() {{ return {'(' * 50_000}1{')' * 50_000}; }}"
        ),
        "Huge.java": " " * (5 << 20),
        "Long.java": in_a_class(f"@GetMapping void f(String s) {{ {locals} }}"),
        "Empty.java": "",
    }
    write_files(workspace, files)
    (workspace / "Link.java").symlink_to("/etc/hostname")
    os.mkfifo(workspace / "Pipe.java")

    found = await review(only=["string-identity"])

    assert {one.path for one in found.findings} == {"Broken.java", "Deep.java"}
    problems = {one.path[:-5]: one.message for one in found.problems}
    causes = {"Broken": "syntax", "Binary": "binary", "Deep": "nested", "Huge": "4 MiB"}
    causes |= {"Long": "too long", "Link": "regular", "Pipe": "regular"}
    assert problems.keys() == causes.keys()
    assert all(cause in problems[name] for name, cause in causes.items())


@pytest.mark.long
async def test_a_file_that_stalls_the_analysis_is_given_up_alone(workspace, monkeypatch):
    script = """if True:
        import time
        from ferrum.services.review import worker
        def stall_at_b(message, send=worker._send):
            if message != "A.java":  # which then has no limit to meet
                send(message)
            if message == "B.java":
                time.sleep(600)
        worker._send = stall_at_b
        worker.main()"""
    monkeypatch.setattr(job, "_COMMAND", (sys.executable, "-c", script))
    files = dict.fromkeys(("A.java", "B.java"), in_a_class(COMPARISON))
    write_files(workspace, files)
    work = job.Job(workspace, sorted(files), dict.fromkeys(files), {"string-identity"}, 1)

    result = await job.analyse(work, str, seconds=0.01)

    assert len(result.findings) == 1
    assert result.problems == [
        ("B.java", 0, "not analysed: it took longer than the limit of 0.01 seconds")
    ]


EXAMPLES = [text for rule in JAVA.rules.values() for text in (rule.fires, rule.quiet)]


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(EXAMPLES), min_size=1, max_size=3), st.data())
def test_code_with_pieces_missing_is_analysed_as_far_as_it_goes(tmp_path, members, data):
    code = in_a_class("\n".join(members))
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(code)))
        code = code[:at] + code[at + data.draw(st.integers(1, 25)) :]

    hits = analysed(tmp_path, {"A.java": code}).hits

    assert all(1 <= hit.place.line <= code.count("\n") + 1 for hit in hits)


async def test_a_slow_review_can_be_waited_for_paged_and_cancelled(dispatcher, context, workspace):
    write_files(workspace, {"A.java": in_a_class(f"{COMPARISON}\n" * 60)})
    hasty = Ferrum(dispatcher, replace(context, patience=0.001)).review.review_code
    patient = Ferrum(dispatcher, context).review.review_code

    begun, other = await hasty(), await hasty()

    assert begun.status == pb.STATUS_RUNNING
    assert (await patient(id=other.id, cancel=True)).status == pb.STATUS_CANCELLED
    pages = [await patient(id=begun.id, offset=offset) for offset in (0, 50)]
    assert [one.line for page in pages for one in page.findings] == list(range(2, 62))
    assert [page.next_offset for page in pages] == [50, 0]
    for offset, limit, following in [(10, 20, 30), (0, 59, 59), (30, 30, 0), (99, 1, 0)]:
        assert (await patient(id=begun.id, offset=offset, limit=limit)).next_offset == following


async def test_sarif_fits_the_schema_and_has_what_code_scanning_needs(review, workspace):
    schema = SHARED_DATA / "sarif/sarif-schema-2.1.0.json"
    require(schema.exists(), "the SARIF schema")
    files = {f"a b#/{id}.java": in_a_class(rule.fires) for id, rule in JAVA.rules.items()}
    write_files(workspace, files | {"Broken.java": "class {", "Binary.java": b"\0\1\2"})

    log = json.loads((await review(format=pb.FORMAT_SARIF, severity=1, limit=1000)).report)

    jsonschema.validate(
        log, json.loads(schema.read_text()), format_checker=jsonschema.FormatChecker()
    )
    (run,) = log["runs"]
    rules = run["tool"]["driver"]["rules"]
    assert {rule["id"] for rule in rules} == set(JAVA.rules)
    assert all(0 < len(rule["fullDescription"]["text"]) <= 1024 for rule in rules)
    for result in run["results"]:
        where = result["locations"][0]["physicalLocation"]
        assert rules[result["ruleIndex"]]["id"] == result["ruleId"]
        assert where["artifactLocation"]["uri"].startswith("a%20b%23/")
        assert len(where["region"]) == 4
    assert len(run["invocations"][0]["toolExecutionNotifications"]) == 2


NASTY = [
    "<img src=x>",
    "[a](b)",
    "`",
    "```",
    "\n# ",
    "@team",
    "https://x.example",
    "\\",
    "**",
    " ",
    "a",
]


@given(st.lists(st.sampled_from(NASTY), max_size=8).map("".join))
def test_no_text_from_the_code_or_a_model_becomes_markup(words):
    step = pb.Step(path=words, line=1, note=words, code=words)
    opinion = pb.Opinion(model=words, explanation=words, fix=words, evidence=[step])
    finding = pb.Finding(
        rule="r", path=words, line=1, message=words, frame=[words], flow=[step] * 2, opinion=opinion
    )
    review = pb.ReviewCodeResponse(
        findings=[finding], rules=[pb.Rule(id="r", title="T")], summary="s"
    )

    tokens = MarkdownIt().parse(markdown.report(review))

    inline = [child for token in tokens for child in token.children or ()]
    assert not {token.type for token in (*tokens, *inline)} & {
        "html_inline",
        "html_block",
        "link_open",
        "image",
    }
    assert sum(token.type == "heading_open" for token in tokens) == 2
    assert not any(
        "@team" in one.content or "://" in one.content for one in inline if one.type == "text"
    )
