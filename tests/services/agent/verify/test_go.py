"""The real Go. The tests share a checkout and a data folder, and so one compiled library."""

import io
import zipfile
from base64 import b64encode
from hashlib import sha256

import pytest

from ferrum.client import CallContext, Ferrum, to_json
from tests.support import git, make_repository, write_files
from tests.toolchains import path_with

pytestmark = pytest.mark.long

DEPENDENCY = "example.org/ops"
SOURCE = f"""package shop

import "{DEPENDENCY}"

func Total(price, count int) int {{ return ops.Same(price + count) }}
"""


def go_test(package, *tests, imports=""):
    return f'package {package}\n\nimport (\n"testing"\n{imports}\n)\n\n' + "\n".join(tests)


TESTS = go_test(
    "shop",
    """func TestTotal(t *testing.T) {
        if got := Total(4, 3); got != 12 {
            t.Errorf("got %d", got)
        }
    }""",
    "func TestZero(t *testing.T) {}",
)


def digest(files):
    lines = (f"{sha256(files[name].encode()).hexdigest()}  {name}\n" for name in sorted(files))
    return "h1:" + b64encode(sha256("".join(lines).encode()).digest()).decode()


def with_a_dependency():
    """It comes from a module proxy that is a folder, which only the set-up step asks."""
    manifest, archive = f"module {DEPENDENCY}\n", io.BytesIO()
    files = {f"{DEPENDENCY}@v1.0.0/ops.go": "package ops\nfunc Same(n int) int { return n }"}
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr(*next(iter(files.items())))
    return {
        f"proxy/{DEPENDENCY}/@v/v1.0.0.info": '{"Version": "v1.0.0"}',
        f"proxy/{DEPENDENCY}/@v/v1.0.0.mod": manifest,
        f"proxy/{DEPENDENCY}/@v/v1.0.0.zip": archive.getvalue(),
        "go.mod": f"module example.org/shop\n\ngo 1.22\n\nrequire {DEPENDENCY} v1.0.0\n",
        "go.sum": f"{DEPENDENCY} v1.0.0 {digest(files)}\n"
        f"{DEPENDENCY} v1.0.0/go.mod {digest({'go.mod': manifest})}\n",
        "ferrum.toml": 'setup_command = "GOPROXY=file://$PWD/proxy go mod download"\n'
        'setup_inputs = ["proxy/**"]',
    }


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    files = {
        "shop.go": SOURCE,
        "shop_test.go": TESTS,
        "untested/a.go": "package a\nvar A int = nil",
    }
    folder = tmp_path_factory.mktemp("go").resolve() / "shop"
    return make_repository(folder, with_a_dependency() | files)


@pytest.fixture
def changed(dispatcher, checkout):
    def changed(files):
        git(checkout, "reset", "--hard")
        git(checkout, "clean", "-fd")
        write_files(checkout, files)
        return Ferrum(dispatcher, CallContext.local([checkout], {"PATH": path_with("go")}))

    return changed


@pytest.fixture
def run_tests(changed):
    async def run_tests(files, **fields):
        answer = to_json(await changed(files).coding.run_tests(all_results=True, **fields))
        return {result["id"]: result for result in answer["results"]}

    return run_tests


async def test_each_test_has_a_result_whatever_becomes_of_the_others(run_tests):
    files = {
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
        "quits/a_test.go": go_test(
            "quits", "func TestMain(m *testing.M) {}", "func TestA(t *testing.T) {}"
        ),
    }
    ids = ["a_test.go::TestTable::is_good", "b_test.go", "a_test.go::TestAbsent"]

    whole, some = await run_tests(files), await run_tests(files, paths=ids)

    told = {id: f"{one['outcome']}: {one['message']}" for id, one in whole.items()}
    assert told.pop("a_test.go::TestPanic").startswith("failed: panic: no stock")
    assert told.pop("untested").startswith("error: untested/a.go:2:13: cannot use nil")
    assert told == {
        "shop_test.go::TestTotal": "failed: shop_test.go:10: got 7",
        "shop_test.go::TestZero": "passed: ",
        "a_test.go::TestTable": "failed: a subtest failed",
        "a_test.go::TestTable::is_good": "passed: ",
        "a_test.go::TestTable::bad": "failed: a_test.go:10: got 2, want 3",
        "a_test.go::TestSkip": "skipped: a_test.go:13: no database",
        "b_test.go::TestAfter": "passed: ",
        "typo/a_test.go": "error: typo/a_test.go:8:28: undefined: absent",
        "quits/a_test.go::TestA": "skipped: its package didn't run it",
    }
    assert {id: one["outcome"] for id, one in some.items()} == {
        ids[0]: "passed",
        "b_test.go::TestAfter": "passed",
        ids[2]: "error",
    }


async def test_a_fix_is_verified_and_so_is_a_package_that_builds_again(changed):
    files = {"shop.go": SOURCE.replace("+", "*"), "untested/a.go": "package a"}

    result = to_json(await changed(files).agent.verify_change())

    assert (result["verdict"], result["findings"]) == ("verified", [])
    assert result["red_to_green"] == ["shop_test.go::TestTotal"]


async def test_a_build_tag_and_a_main_that_exits_with_0_hide_nothing(changed):
    main = "func TestMain(m *testing.M) { m.Run(); os.Exit(0) }"
    files = {
        "shop_test.go": f"//go:build slow\n\n{TESTS}",
        "main_test.go": go_test(
            "shop", main, "func TestNew(t *testing.T) { t.Fail() }", imports='"os"'
        ),
    }

    result = to_json(await changed(files).agent.verify_change())

    found = {(finding["kind"], finding["test"]) for finding in result["findings"]}
    assert result["verdict"] == "refused"
    assert ("test_removed", "shop_test.go::TestTotal") in found
    assert ("still_failing", "main_test.go::TestNew") in found
