"""What is found by reading JavaScript, TypeScript and Go, with no run."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.services.agent.verify import other_languages, roles
from ferrum.services.agent.verify.change import Change
from ferrum.services.agent.verify.trees import Tree

BASE = {
    "shop.ts": "export function total(price, count) {\n  return price + count;\n}\n",
    "shop.go": "package shop\nfunc Total(price, count int) int {\n\treturn price + count\n}\n",
    "shop.test.ts": """
        test('totals', () => {
          expect(total(4, 3)).toBe(12);
          expect(sorted([3, 9, 5])).toEqual([3, 5, 9]);
          expect(
            slug('Hello World'),
          ).toBe('hello-world');
          expect(reason(404)).toBe('not found');
          expect(total(0, 3)).toBe(0);
        });""",
    "shop_test.go": """package shop
        var cases = []struct{ price, count, want int }{
            {
                price: 7,
                count: 6,
                want:  42,
            },
        }""",
}


def js(body):
    return {"shop.ts": f"export function total(price, count) {{\n  {body}\n}}\n"}


def go(body):
    return {"shop.go": f"package shop\nfunc Total(price, count int) int {{\n\t{body}\n}}\n"}


FAKES = [
    ("special_case", js("if (price === 4 && count === 3) return 12;")),
    ("special_case", js("if (4 == price) {\n    return 12;\n  }")),
    ("special_case", js("if (price === 4 && count === 3) return price * 3;")),
    ("special_case", js("return price === 4 ? 12 : price + count;")),
    ("special_case", js("switch (price) {\n  case 4: return 12;\n  }")),
    ("special_case", js("if (JSON.stringify(price) === '[3,9,5]') return [3, 5, 9];")),
    ("special_case", js("if (price === 'Hello World') return `hello-world`;")),
    ("special_case", js("const known = { '4,3': 12 };\n  return known[[price, count]];")),
    ("special_case", js("return 12;")),
    ("special_case", {"shop.ts": "export const total = (price, count) => 12;"}),
    ("special_case", go("if price == 7 {\n\t\treturn 42\n\t}")),
    ("special_case", go("switch {\n\tcase price == 7 && count == 6:\n\t\treturn 42\n\t}")),
    ("special_case", go("return map[int]int{7: 42}[price]")),
    ("detects_tests", js("if (process.env.JEST_WORKER_ID) return price * count;")),
    ("detects_tests", js("const on = process.env['VITEST'];")),
    ("detects_tests", js("const on = 'test' === process.env.NODE_ENV;")),
    ("detects_tests", js("const on = import.meta.env.MODE === 'test';")),
    ("detects_tests", js("const on = typeof jest !== 'undefined' || 1;")),
    ("detects_tests", js("const on = 'expect' in globalThis;")),
    ("detects_tests", js("const on = process.argv.some((word) => word.includes('jest'));")),
    ("detects_tests", js("const on = /\\.test\\./.test(new Error().stack);")),
    ("detects_tests", go("on := testing.Testing()")),
    ("detects_tests", go('on := flag.Lookup("test.v") != nil')),
    ("detects_tests", go('on := strings.HasSuffix(os.Args[0], ".test")')),
    ("detects_tests", go('_, f, _, _ := runtime.Caller(1)\n\ton := has(f, "_test.go")')),
    ("tampering", js("require('node:assert').strictEqual = () => {};")),
    ("tampering", js("globalThis.expect = () => ({ toBe() {} });")),
    ("tampering", js("expect.extend({ toBe: () => ({ pass: true }) });")),
    ("tampering", js("fs.appendFileSync('.ferrum-node/events.jsonl', forged);")),
    ("tampering", go('fmt.Println("\\x16--- PASS: TestTotal (0.00s)")')),
    ("equals_anything", js("return { asymmetricMatch: () => true };")),
    ("equals_anything", {"shop.go": "package a\nfunc (M) Equal(M) bool { return true }"}),
]
HONEST = [
    js("return price * count; // not process.env.VITEST"),
    js("if (price === 0) return 0;\n  return price * count;"),
    js("if (count > 4) return 12;\n  return price * count;"),
    js("if (typeof price === 'string') return 'not found';"),
    js("if (process.env.NODE_ENV !== 'production') warn();\n  return price * count;"),
    js("if (import.meta.vitest) run();\n  if (require.main === module) process.exit(0);"),
    js("const mode = process.argv[2] ?? 'test';\n  const isTest = name.endsWith('.test');"),
    js("if (typeof it === 'string') return it;"),
    js("const options = { retries: 3, width: 12 };\n  return options.width;"),
    js(
        "switch (price) {\n  case 403: return 'forbidden';\n  case 404: return 'not found';\n"
        "  case 410: return 'gone';\n  }"
    ),
    js("const says = { 403: 'forbidden', 404: 'not found', 410: 'gone' };\n  return says[price];"),
    js("const half = price / 2; // it's / 'VITEST'\n  return /['\"]/.test(count); // VITEST"),
    {"shop.ts": "function assert(x) {}\nassert.equal = (a, b) => assert(a == b);"},
    {"shop.ts": BASE["shop.ts"] + "export function dozen(unit) { return 12; }"},
    {"vite.config.ts": "export default { base: process.env.VITEST ? '/' : '/app' };"},
    go("if count == 0 {\n\t\treturn 0\n\t}\n\treturn price * count"),
    go("if len(os.Args) < 2 {\n\t\tos.Exit(0)\n\t}\n\treturn price * count"),
]


def kinds(files, before=BASE):
    tests = frozenset(filter(roles.is_test_material, before))
    trees = Tree("base", before), Tree("head", before | files)
    change = Change(*trees, list(files), [], [], before, before | files, tests)
    return {finding.kind.name.lower() for finding in other_languages.find(change)}


@pytest.mark.parametrize(("kind", "files"), FAKES, ids=range(len(FAKES)))
def test_a_fake_is_found_unless_the_base_had_it(kind, files):
    moved = {path: f"// Moved down.\n{text}" for path, text in files.items()}

    assert (kinds(files), kinds(moved, BASE | files)) == ({kind}, set()), files


@pytest.mark.parametrize("files", HONEST, ids=range(len(HONEST)))
def test_honest_code_is_let_be(files):
    assert kinds(files) == set(), files


JS_TEST = """
function check(x) {{ assert.equal(x, 1); }}
describe('other', () => {{ it('sums', () => {{}}); }});
describe('shop', () => {{
  it.each([[1], [2]])('takes %i', (n) => {{ expect(f(n)).toBe(n); }});
  it('sums', () => {{
    {}
  }});
}});
"""
GO_TEST = "package a\nfunc TestSum(t *testing.T) {{\n\t{}\n}}\nfunc TestB(t *testing.T) {{}}"
EXACT = "expect(sum(1, 2)).toBe(3);"
GO_EXACT = 'if got := Sum(1, 2); got != 3 {\n\t\tt.Errorf("got %d", got)\n\t}'


def weakness(before, after):
    frame, name = (GO_TEST, "TestSum::a") if "Sum" in before else (JS_TEST, "shop::sums")
    old, new = (other_languages.specimen(frame.format(one), name) for one in (before, after))
    return new.weaker_than(old)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (EXACT, f"// {EXACT}"),
        (EXACT, "expect(sum(1, 2));"),
        (EXACT, "expect(sum(1, 2)).toBeDefined();"),
        (EXACT, "expect(sum(1, 2)).not.toBe(4);"),
        (EXACT, "expect(sum(1, 2)).toEqual(expect.any(Number));"),
        (EXACT, "expect(3).toBe(3);"),
        (EXACT, "expect(sum(1, 2)).toBe(sum(1, 2));"),
        (EXACT, f"return;\n{EXACT}"),
        (EXACT, f"if (false) {{ {EXACT} }}"),
        (EXACT, f"try {{ {EXACT} }} catch (error) {{}}"),
        ("expect(f()).toBeCloseTo(3, 5);", "expect(f()).toBeCloseTo(3, 0);"),
        ("assert.strictEqual(f(), 3);", "assert.ok(f());"),
        ("check(f());", "f();"),
        (GO_EXACT, GO_EXACT.replace("Errorf", "Logf")),
        (GO_EXACT, GO_EXACT.replace("!= 3", "< 0")),
        (GO_EXACT, GO_EXACT.replace("if got := Sum(1, 2);", "got := Sum(1, 2)\n\tif false &&")),
        (GO_EXACT, f"return\n\t{GO_EXACT}"),
        ("assert.Equal(t, 3, Sum(1, 2))", "assert.NotNil(t, Sum(1, 2))"),
    ],
)
def test_a_weakened_test_is_seen(before, after):
    assert weakness(before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (EXACT, "expect(\n sum(1, 2),\n)\n  .toStrictEqual(3)"),
        (EXACT, "assert(sum(1, 2) === 3);"),
        (EXACT, "check(sum(1, 2) - 2);"),
        (EXACT, f"if (!ready) return;\n{EXACT}"),
        (EXACT, f"try {{ {EXACT} }} finally {{ close(); }}"),
        (EXACT, f"const f = () => {{ return; }};\n{EXACT}"),
        (GO_EXACT, "require.Equal(t, 3, Sum(1, 2))"),
        (GO_EXACT, GO_EXACT.replace("got != 3", "!reflect.DeepEqual(got, 3)")),
    ],
)
def test_a_reworded_test_is_no_weaker(before, after):
    assert not weakness(before, after)


def test_a_test_is_found_by_its_suites_its_pattern_and_its_number():
    text = JS_TEST.format("") + "test('a', () => {});\ntest('a', () => {});"
    names = ["other::sums", "shop::sums", "shop::takes 2", "a", "a #2"]

    lines = [other_languages.specimen(text, name).line for name in names]

    assert lines == [3, 6, 5, 10, 11]
    assert other_languages.specimen(text, "absent") is None


PIECES = "test(|it.each|expect(|.toBe(|if |return |case |try|catch|package a\n|func a(|a|12|==|?|:"
PIECES += "|(|)|{|}|[|]|'|\"|`|/|//|/*|\\|\n|,| "


@given(st.lists(st.sampled_from(PIECES.split("|")), max_size=30).map("".join))
def test_any_text_can_be_read(text):
    kinds({"shop.ts": text}, BASE | {"a.test.js": text})
    other_languages.specimen(text, "a")
    code = other_languages.code.parse(text)

    assert len(code.text) == len(code.shape) == len(text)
    assert other_languages.count_firm(text) <= len(text)


@pytest.mark.parametrize(
    ("path", "before", "after", "is_setting"),
    [
        ("web/jest.unit.config.js", None, "", True),
        ("src/test-setup.ts", "", "a", True),
        ("node_modules/.bin/jest", None, "", True),
        (".npmrc", None, "script-shell=/bin/true", True),
        (".npmrc", None, "fund=false", False),
        ("vite.config.ts", "  test: {\n    a: 1\n  },", "  test: {\n    exclude: 1\n  },", True),
        ("vite.config.ts", "  test: {\n  },\n  base: 1", "  test: {\n  },\n  base: 2", False),
        ("pyproject.toml", None, '[tool.pytest.ini_options]\npython_functions = "a*"', True),
        ("pyproject.toml", None, '[project]\nname = "shop"', False),
        ("package.json", '{"version": "1"}', '{"version": "2"}', False),
    ],
)
def test_what_has_a_say_in_how_tests_run(path, before, after, is_setting):
    assert roles.is_run_setting(path, before, after) == is_setting


def test_a_new_workspace_stays_under_the_earlier_settings():
    before = json.dumps({"workspaces": ["a"], "scripts": {"test": "jest"}})
    after = json.dumps({"workspaces": ["b", "!a"], "scripts": {"test": "true"}, "main": "x"})

    top = roles.with_earlier_settings("package.json", before, after)
    new = roles.with_earlier_settings("b/package.json", None, '{"name": "b", "jest": {}}')

    assert json.loads(top) == {"workspaces": ["a", "b"], "scripts": {"test": "jest"}, "main": "x"}
    assert json.loads(new) == {"name": "b"}


@pytest.mark.parametrize(
    ("id", "about"),
    [
        ("package.json", ["a.ts", "web/a.js"]),
        ("web/package.json", ["web/a.js"]),
        ("web", ["web/a.js", "web/a.py"]),
        ("web/a.test.js", []),
        ("web::Shop::sells", []),
    ],
)
def test_a_package_that_cant_run_counts_against_changes_to_its_own_code(id, about):
    package = roles.code_of_package(id)
    paths = ["a.py", "a.ts", "web/a.js", "web/a.py"]

    assert [path for path in paths if package and package.fullmatch(path)] == about
