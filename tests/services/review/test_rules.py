import pytest

from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.java import JAVA
from tests.services.review.support import analysed, in_a_class, rules_fired


@pytest.mark.parametrize("rule", JAVA.rules.values(), ids=JAVA.rules)
def test_a_rule_fires_on_its_example_and_not_on_the_mended_one(rule, tmp_path):
    assert rule.id in rules_fired(tmp_path, rule.fires)
    assert rule.id not in rules_fired(tmp_path, rule.quiet)


def method(body, parameters="String s, File f, boolean c, List<String> all"):
    return f"Object m({parameters}) throws Exception {{ {body} }}"


# A rule, code that it fires on, and code like it that is right.
CASES = [
    (
        "swallowed-exception",
        "try { go(); } catch (Exception e) {} // TODO\nreturn 0;",
        "try { go(); } catch (Exception e) {} // it can't fail\nreturn 0;",
    ),
    (
        "equals-without-hashcode",
        "class A extends B { public boolean equals(Object o) { return c; } }",
        "class A extends AbstractSet<B> { public boolean equals(Object o) { return c; } }",
    ),
    (
        "string-identity",
        'return s == "a" && f.equals(f.getParentFile());',
        "if (s == all.get(0)) return true; return s.equals(all.get(0));",
    ),
    ("string-identity", "return f.getName() == s;", "return f.getParentFile() == f;"),
    (
        "null-dereference",
        "if (null == s) { return s.length(); } return 0;",
        "if (s == null) { loginService.refuse(); } return s.length();",
    ),
    (
        "null-dereference",
        "if (s != null) { use(s); } return s.length();",
        "if (s != null) { use(s); } return s;",
    ),
    (
        "null-dereference",
        "s = null; use(s); return s.length();",
        "String t = null; return assertThrows(E.class, () -> t.length());",
    ),
    (
        "null-dereference",
        "String t = c ? s : null; return t.trim();",
        "String t = c ? s : null; return c ? t.trim() : s;",
    ),
    (
        "null-dereference",
        "all = null; for (String x : all) use(x); return 0;",
        "if (c) { all = null; } return s.length();",
    ),
    (
        "null-dereference",
        "Reader r = null; try { r = open(); r.read(); } finally { r.close(); } return 0;",
        "Reader r = null; try { r = open(); r.read(); } finally { close(r); } return 0;",
    ),
    (
        "resource-leak",
        "settings.load(new FileInputStream(f)); return 0;",
        "return new BufferedReader(new FileReader(f));",
    ),
    (
        "resource-leak",
        "return Files.lines(f.toPath()).count();",
        "return Files.lines(f.toPath()).map(String::trim);",
    ),
    (
        "swallowed-exception",
        "try { go(); } catch (Exception e) { /* TODO Auto-generated */ } return 0;",
        "try { go(); } catch (Exception ignored2) {} return 0;",
    ),
    (
        "ignored-result",
        "all.stream().filter(x -> c); return 0;",
        "all.stream().findFirst().map(x -> use(x)); return 0;",
    ),
    ("ignored-result", "Math.abs(1); return 0;", "Math.toIntExact(1); return 0;"),
    (
        "changed-while-iterated",
        "for (String x : all) { all.remove(x); continue; } return 0;",
        "for (String x : all) { if (c) { all.remove(x); } break; } return 0;",
    ),
    ("unused-variable", "int x; x = size(); return 0;", "int x; return x = size();"),
    ("string-identity", 'return s != "";', "return s != null;"),
    (
        "string-identity",
        "var t = s.trim(); return t == s;",
        "String t = s; return t == s || t.equals(s);",
    ),
    (
        "string-identity",
        "return s.toLowerCase() == s;",
        "return Character.toLowerCase('a') == Character.toLowerCase('b');",
    ),
    (
        "null-dereference",
        "if (s == null) { return s.length(); } return 0;",
        'if (s == null) { s = ""; return s.length(); } return 0;',
    ),
    ("null-dereference", "return s != null || s.isEmpty();", "return s != null && s.isEmpty();"),
    (
        "null-dereference",
        "String t = null; return t.trim();",
        "String t = null; t = s; return t.trim();",
    ),
    (
        "null-dereference",
        "String t = null; if (c) t = s; return t.trim();",
        'String t = null; if (c) t = s; else t = ""; return t.trim();',
    ),
    (
        "null-dereference",
        'if (s == null) log.warn("none"); return s.trim();',
        "if (s == null) return null; return s.trim();",
    ),
    (
        "null-dereference",
        "Reader r = null; try { r = open(); } finally { r.close(); } return 0;",
        "Reader r = null; try { r = open(); } finally { if (r != null) r.close(); } return 0;",
    ),
    (
        "null-dereference",
        "String t = null; for (String x : all) use(x); return t.trim();",
        "String t = null; for (String x : all) { if (c) t.trim(); t = x; } return 0;",
    ),
    (
        "resource-leak",
        "var r = new BufferedReader(new FileReader(f)); return r.readLine();",
        "var r = new BufferedReader(new FileReader(f)); return r;",
    ),
    (
        "resource-leak",
        "Scanner in = new Scanner(f); return in.next();",
        "Scanner in = new Scanner(System.in); return in.next();",
    ),
    (
        "resource-leak",
        "Reader r = new FileReader(f); int x = r.read(); r.close(); return x;",
        "Reader r = new FileReader(f); try { return r.read(); } finally { r.close(); }",
    ),
    (
        "resource-leak",
        "Reader r = new FileReader(f); Reader b = new BufferedReader(r); return b.read();",
        "Reader r = new FileReader(f); try (Reader b = new BufferedReader(r)) { return b.read(); }",
    ),
    (
        "resource-leak",
        "Connection db = DriverManager.getConnection(s); return db.isValid(1);",
        "Connection db = DriverManager.getConnection(s); pool.add(db); return 0;",
    ),
    (
        "swallowed-exception",
        "try { go(); } catch (Exception e) {} return 0;",
        "try { go(); } catch (Exception e) { /* it is optional */ } return 0;",
    ),
    ("ignored-result", "f.delete(); return 0;", "return switch (s) { default -> s.trim(); };"),
    ("ignored-result", "BigDecimal b = one(); b.add(b); return b;", "all.add(s); return all;"),
    (
        "format-mismatch",
        'return String.format("%d", s);',
        'return String.format("%1$s %1$s %% %n", s);',
    ),
    (
        "changed-while-iterated",
        "for (String x : all) all.remove(x); return 0;",
        "for (String x : all) { all.remove(x); break; } return 0;",
    ),
    (
        "self-comparison",
        "return s.equals(s);",
        "double d = get(); return d != d || next() == next();",
    ),
    (
        "unused-variable",
        "{ int x = 1; } int x = 2; return x;",
        "int x = 1; return (Supplier<?>) () -> x;",
    ),
]


@pytest.mark.parametrize(("rule", "wrong", "right"), CASES)
def test_a_rule_tells_code_apart_that_looks_alike(rule, wrong, right, tmp_path):
    assert rule in rules_fired(tmp_path, method(wrong), Severity.LOW)
    assert rule not in rules_fired(tmp_path, method(right))


@pytest.mark.parametrize(
    "members",
    [
        "String[] names; void set(String... names) { this.names = names; }",
        "String name; void set() { each(name -> this.name = name); }",
        "Exception e; void set() { try { go(); } catch (Exception e) { this.e = e; } }",
    ],
)
def test_every_kind_of_parameter_hides_a_field(members, tmp_path):
    assert "self-assignment" not in rules_fired(tmp_path, members)


@pytest.mark.parametrize(
    ("field", "is_one"),
    [
        ('String dbPassword = "made-up-4-this";', True),
        ('char[] STORE_PASS = "made-up-4-this".toCharArray();', True),
        ('String url = "jdbc:mysql://db/shop?user=a&password=made-up";', True),
        ('String x = "ghp_' + "a1" * 18 + '";', True),
        ('String DB_PASSWORD_PROD = "made-up-4-this";', True),
        ('String pw = System.getenv().getOrDefault("PW", "made-up-4-this");', True),
        ("char[] password = {'m', 'a', 'd', 'e', '4'};", True),
        ('String password = System.getenv("DB_PASS");', False),
        ('String API_KEY = "X-Api-Key";', False),
        ('String PASSWORD_PARAM = "j_pw";', False),
        ('String password = "${db.password}";', False),
        ('String password = "";', False),
        ('String wrongPassword = "That is not it";', False),
    ],
)
def test_a_secret_is_told_from_the_name_of_one(field, is_one, tmp_path):
    assert ("hardcoded-secret" in rules_fired(tmp_path, field)) == is_one


def test_generated_code_and_tests_are_quiet_but_for_what_matters_there(tmp_path):
    faults = in_a_class(JAVA.rules["weak-hash"].fires + JAVA.rules["string-identity"].fires)
    files = {"Made.java": f"// Generated by protoc\n{faults}", "src/test/java/T.java": faults}

    shown = {(h.place.path, h.rule) for h in analysed(tmp_path, files).hits if h.severity > 1}

    assert shown == {("Made.java", "weak-hash"), ("src/test/java/T.java", "string-identity")}


def test_a_copy_is_found_in_another_file_whatever_its_layout_and_comments(tmp_path):
    lines = [f"total += price({n});" for n in range(31)]
    original = in_a_class("void a() {\n" + "\n".join(lines) + "\n}")
    copy = in_a_class("void b() {\n" + " // why\n\n\t".join(lines).replace(" += ", "+=") + "\n}")

    (hit,) = analysed(tmp_path, {"A.java": original, "B.java": copy}).hits

    assert (hit.place.path, hit.severity) == ("B.java", Severity.LOW)
    assert hit.message == "31 lines of code repeat those from line 3 of A.java."
