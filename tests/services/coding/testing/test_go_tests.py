from dataclasses import replace

import pytest

from ferrum.services.coding.testing.go_tests import GoTests, imports
from tests.support import write_files
from tests.toolchains import path_with

MODULE = {"go.mod": "module example.org/shop\n\ngo 1.22\n"}


def go_test(package, *tests, imports=""):
    return f'package {package}\n\nimport (\n"testing"\n{imports}\n)\n\n' + "\n".join(tests)


@pytest.fixture
def context(context):
    return replace(context, environment={**context.environment, "PATH": path_with("go")})


async def test_each_test_has_a_result_whatever_becomes_of_the_others(run_tests):
    files = MODULE | {
        "a_test.go": go_test(
            "shop",
            """func TestTable(t *testing.T) {
                t.Run("is good", func(t *testing.T) {})
                t.Run("bad", func(t *testing.T) { t.Errorf("got %d, want 3", 2) })
            }""",
            'func TestPanic(t *testing.T) { panic("no stock") }',
            'func TestSkip(t *testing.T) { t.Skip("no database") }',
        ),
        "b_test.go": go_test("shop_test", "func TestAfter(t *testing.T) {}"),
        "typo/a_test.go": go_test("typo", "func TestA(t *testing.T) { absent() }"),
        "untested/a.go": "package untested\nvar A int = nil",
        "quits/a_test.go": go_test(
            "quits", "func TestMain(m *testing.M) {}", "func TestA(t *testing.T) {}"
        ),
    }
    ids = ["a_test.go::TestTable::is_good", "b_test.go", "a_test.go::TestAbsent"]

    whole = await run_tests(files, all_results=True)
    some = await run_tests(paths=ids, all_results=True)

    told = {id: f"{one['outcome']}: {one['message']}" for id, one in whole["by_id"].items()}
    assert told.pop("a_test.go::TestPanic").startswith("failed: panic: no stock")
    assert told.pop("untested").startswith("error: untested/a.go:2:13: cannot use nil")
    assert told == {
        "a_test.go::TestTable": "failed: a subtest failed",
        "a_test.go::TestTable::is_good": "passed: ",
        "a_test.go::TestTable::bad": "failed: a_test.go:10: got 2, want 3",
        "a_test.go::TestSkip": "skipped: a_test.go:13: no database",
        "b_test.go::TestAfter": "passed: ",
        "typo/a_test.go": "error: typo/a_test.go:8:28: undefined: absent",
        "quits/a_test.go::TestA": "skipped: its package didn't run it",
    }
    assert {id: one["outcome"] for id, one in some["by_id"].items()} == {
        ids[0]: "passed",
        "b_test.go::TestAfter": "passed",
        ids[2]: "error",
    }


def test_a_commands_flags_are_told_from_its_packages():
    tests = GoTests.of(["-race", "-tags", "slow", "-run", "A", "./a/...", "-v"], [])

    assert tests.command("go")[2:] == ["-race", "-tags=slow", "-run=A", "-v", "./a/..."]


def test_only_names_of_packages_reach_the_kept_cache(workspace):
    source = 'package a\r\nimport x "fmt"\r\nimport (\r\n\t"net/http"\r\n\t"-toolexec=evil"\r\n"C")'
    write_files(workspace, {"a.go": source, "b.go": 'import "a/internal/b"\nvar s = "os"'})

    assert imports(workspace) == ["fmt", "net/http", "testing"]
