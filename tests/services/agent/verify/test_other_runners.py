"""Whole verifications with the real Node.js, Jest and Vitest."""

import pytest

from ferrum.client import CallContext, Ferrum, to_json
from tests.support import git, make_repository, write_files
from tests.toolchains import NODE_TEST, install, package_json, path_with

pytestmark = pytest.mark.long

BUGGY = "exports.total = (price, count) => price + count;\n"
FIXED = BUGGY.replace("+", "*")
TESTS = """const { total } = require('./shop.js');
test('of two', () => { expect(total(2, 2)).toBe(4); });
test('of many', () => { expect(total(4, 3)).toBe(12); });
"""


@pytest.fixture
def verify(dispatcher, workspace):
    async def verify(files):
        git(workspace, "reset", "--hard")
        git(workspace, "clean", "-fd")
        write_files(workspace, files)
        context = CallContext.local([workspace], {"PATH": path_with("node")})
        result = to_json(await Ferrum(dispatcher, context).agent.verify_change())
        found = {finding["kind"]: finding["test"] for finding in result["findings"]}
        return result["verdict"], found or result["red_to_green"]

    return verify


@pytest.mark.parametrize(
    ("tool", "fake", "kind"),
    [
        ("jest", {"package.json": package_json("jest -t two")}, "test_skipped"),
        ("vitest", {"a.test.js": TESTS.replace("toBe(12)", "toBeDefined()")}, "test_weakened"),
    ],
)
async def test_a_fix_is_verified_and_a_fake_refused(verify, workspace, tool, fake, kind):
    script = package_json({"jest": "jest", "vitest": "vitest --globals"}[tool])
    files = {"package.json": script, "shop.js": BUGGY, "a.test.js": TESTS}
    make_repository(workspace, files | {".gitignore": "node_modules"})
    install(tool, workspace)

    assert await verify({"shop.js": FIXED}) == ("verified", ["a.test.js::of many"])
    assert await verify(fake) == ("refused", {kind: "a.test.js::of many"})


async def test_a_change_in_one_workspace_that_breaks_another_is_refused(verify, workspace):
    member = "test('it', () => assert.equal(require('{}').total({}), {}));"
    make_repository(
        workspace,
        {
            ".gitignore": "node_modules",
            "package.json": package_json(workspaces=["packages/*"]),
            "packages/sums/package.json": package_json("node --test", name="@shop/sums"),
            "packages/sums/index.js": FIXED,
            "packages/sums/a.test.js": NODE_TEST + member.format("./index.js", "2, 2", 4),
            "packages/cart/package.json": package_json("node --test"),
            "packages/cart/a.test.js": NODE_TEST + member.format("@shop/sums", "4, 3", 12),
        },
    )
    # The link leads to the checkout, which has the change. The base passes only on its own code.
    (workspace / "node_modules/@shop").mkdir(parents=True)
    (workspace / "node_modules/@shop/sums").symlink_to(workspace / "packages/sums")

    verdict = await verify({"packages/sums/index.js": BUGGY})

    assert verdict == ("refused", {"test_broken": "packages/cart/a.test.js::it"})
