"""Each case is a handler's body with a choice in it: «what is unsafe¦what is safe»."""

import re

import pytest

from tests.services.review.support import SHOP, analysed, flaws

HANDLER = """
@RestController class Example {{
    static final Set<String> ALLOWED = Set.of("a", "b");
    private static boolean on = true;
    private static final int FIVE = 5;
    @GetMapping Object handle(@RequestParam String in, @RequestBody Form form, boolean maybe,
            HttpServletResponse response, Statement db) throws Exception {{
        {body}
        return null;
    }}
    static String same(String text) {{ return text; }}
    static String fixed(String text) {{ return "x"; }}
    static boolean isName(String text) {{ if (text == null) return false; return text.matches("\\\\w+"); }}
    static boolean isShort(String text) {{ return text.length() < 9; }}
    static void require(String text) {{ if (!isName(text)) throw new Refusal(); }}
    static void warn(String text) {{ if (!isName(text)) log.warn("odd"); }}
}}
record Form(String name, String note, int count, Order order) {{}}
enum Order {{ UP, DOWN }}
class Box {{ String a, b; Box(String a) {{ this.a = a; b = "b"; }} String a() {{ return a; }} }}
"""

VALUES = [
    'x = in; x = «x¦"x"»;',
    'x = maybe ? "a" : «in¦"b"»;',
    'x = 7 * 42 - FIVE «<¦>» 200 ? "a" : in;',
    'x = "a"; if («on¦!on») x = in;',
    "switch (\"ABC\".charAt(«0¦1»)) { case 'A': x = in; break; case 'B': default: x = \"b\"; }",
    'x = switch (in) { case "a", "b" -> in; default -> «in¦"c"»; };',
    'x = ""; for (int i = 0; i < «3¦0»; i++) if (i > 1) x += in;',
    'x = in; while (true) { «¦x = "a";» break; }',
    'x = "a"; try { x = «in¦"b"»; risky(); x = "c"; throw new Oops(); } catch (Oops e) { «x = in;¦» }',
    'var b = new StringBuilder(in); «¦b.setLength(0);» x = b.append("!").toString();',
    'x = String.format("%s %d", «in¦"a"», in.length());',
    'var l = new ArrayList<String>(); l.add("a"); l.add(in); l.add("b"); l.remove(0); x = l.get(«0¦1»);',
    'var m = new HashMap<String, String>(); m.put("a", in); m.put("b", "b"); x = m.get("«a¦b»");',
    'String[] a = {"a", in}; x = a[«1¦0»];',
    'x = Map.of("a", "b").getOrDefault(in, «in¦"c"»);',
    'x = Stream.of(in.split(",")).filter(«s -> !s.isEmpty()¦ALLOWED::contains»).collect(joining());',
    'x = Optional.ofNullable(in).map(Example::«same¦fixed»).orElse("a");',
    "Supplier<String> s = () -> «in¦fixed(in)»; x = s.get();",
    "x = «same¦fixed»(same(in));",
    "x = new Box(in).«a()¦b»;",
    'x = "" + form.«name¦count»();',
    'x = "" + form.«note¦order»();',
    "x = form.note(); if (!isName(form.«name¦note»())) return null;",
    "x = in; if (!«isShort¦isName»(in)) return null;",
    "x = in; «warn¦require»(in);",
    'x = in; if («!¦»ALLOWED.contains(x)) use(x); else x = "a";',
    'boolean ok = in.matches("«.+¦[a-z]+»"); x = ok ? in : "a";',
    'x = in; if (!(x.equals("a") || «maybe¦x.equals("b")»)) return null;',
    'x = in.replaceAll("«;¦[^a-z]»", "");',
    'x = «in¦"" + Integer.parseInt(in)»;',
    "x = in; try { Long.parseLong(in); } catch (NumberFormatException e) { «¦return null;» }",
    "x = Base64.getEncoder().encodeToString(in.getBytes()); «x = new String(Base64.getDecoder().decode(x));¦»",
    'x = in; if (!in.«substring(0, 1)¦trim()».equals("a")) return null;',
]

SINKS = [
    ("command-injection", 'Runtime.getRuntime().exec(«"ls " + in¦new String[] {"ls", in}»);'),
    ("command-injection", 'new ProcessBuilder(List.of("sh", "-c", «in¦"ls $1", "sh", in»));'),
    ("path-traversal", 'new FileReader(new File("/srv", «in¦FilenameUtils.getName(in)»));'),
    (
        "path-traversal",
        'Path p = Path.of("/srv", in)«¦.normalize()»; if (p.startsWith("/srv")) Files.delete(p);',
    ),
    ("path-traversal", 'ImageIO.read(new File("/srv/" + in.replace(«"../"¦"/"», "")));'),
    (
        "ldap-injection",
        'new InitialDirContext().search("ou=x", "(a=" + «in¦LdapEncoder.filterEncode(in)» + ")", null);',
    ),
    (
        "xpath-injection",
        'XPathFactory.newInstance().newXPath().compile("//a[@b=«¦\'»" + in.replace("\'", "") + "«¦\'»]");',
    ),
    (
        "cross-site-scripting",
        'response.setContentType("text/«html¦plain»"); response.getWriter().print(in);',
    ),
    (
        "cross-site-scripting",
        'response.getWriter().append("«<a title=\\"¦<b>»").append(in.replace("<", "&lt;"));',
    ),
    (
        "cross-site-scripting",
        'if (maybe) return "<b>" + «URLDecoder.decode(in)¦HtmlUtils.htmlEscape(in)»;',
    ),
    (
        "request-forgery",
        'new RestTemplate().getForObject("https://api.example.com«¦/»" + in, String.class);',
    ),
    ("request-forgery", 'if (in.startsWith("https://example.com«¦/»")) new URL(in).openStream();'),
    (
        "request-forgery",
        'if (URI.create(in).getHost().endsWith("«¦.»example.com")) Jsoup.connect(in);',
    ),
    ("open-redirect", 'if (maybe) return "redirect:«¦/orders/»" + in;'),
    (
        "xxe",
        "var f = XMLInputFactory.newFactory(); f.setProperty(XMLInputFactory.SUPPORT_DTD, «true¦false»); f.createXMLStreamReader(new StringReader(in));",
    ),
    ("unsafe-deserialization", "new Yaml(«¦new SafeConstructor()»).load(in);"),
    (
        "unsafe-deserialization",
        'var s = new ObjectInputStream(new ByteArrayInputStream(in.getBytes())); s.setObjectInputFilter(Config.createFilter("maxdepth=9«¦;!*»")); s.readObject();',
    ),
    (
        "weak-hash",
        'String name = on ? "«MD5¦SHA-256»" : "SHA-1"; MessageDigest.getInstance(same(name));',
    ),
    ("weak-cipher", 'Cipher.getInstance("AES/" + same("«ECB¦GCM»") + "/NoPadding");'),
    (
        "weak-random",
        'Random r = new «¦Secure»Random(); String token = "" + "abc".charAt(r.nextInt(3));',
    ),
    ("weak-random", "int «otp¦delay» = (int) (Math.random() * 1000);"),
    (
        "hardcoded-secret",
        'String k = «"made-up-4-this"¦System.getenv("K")»; new SecretKeySpec(k.getBytes(), "AES");',
    ),
    (
        "tls-checks-disabled",
        "if («on¦!on») builder.trustManager(InsecureTrustManagerFactory.INSTANCE);",
    ),
]


@pytest.mark.parametrize(
    ("rule", "body"),
    [*(("sql-injection", f"String x; {one} db.execute(x);") for one in VALUES), *SINKS],
)
def test_the_unsafe_twin_is_found_and_the_safe_one_isnt(rule, body, tmp_path):
    def found(twin):
        code = HANDLER.format(body=re.sub("«(.*?)¦(.*?)»", twin, body))
        outcome = analysed(tmp_path, {"Example.java": code})
        assert not outcome.problems
        return flaws(outcome)

    assert (found(r"\1"), found(r"\2")) == ({rule}, set())


def test_a_call_through_an_interface_reaches_the_class_of_its_own_module(tmp_path):
    interface = "package shop; interface Store { Object named(String name); }"
    files = {}
    for module, query in (("safe", '"SELECT 1"'), ("unsafe", "sql")):
        store = SHOP["src/Store.java"].replace("class Store", "class Jdbc implements Store")
        files |= {
            f"{module}/Orders.java": SHOP["src/Orders.java"],
            f"{module}/Store.java": interface,
            f"{module}/Jdbc.java": store.replace("Query(sql)", f"Query({query})"),
        }

    (hit,) = (one for one in analysed(tmp_path, files).hits if one.flow)

    assert [step.place.path for step in hit.flow] == [
        *["unsafe/Orders.java"] * 2,
        *["unsafe/Jdbc.java"] * 2,
    ]


def test_recursion_and_a_cycle_of_classes_end(tmp_path):
    code = """
    class A extends B { static final String X = B.Y; String f(String s) { return f(s) + g(s); } }
    class B extends A { static final String Y = A.X; String g(String s) { return s; }
        @GetMapping void h(String s, Statement db) { var l = new ArrayList<>(); l.add(l); db.execute(X + l + f(s)); } }
    """
    assert flaws(analysed(tmp_path, {"A.java": code})) == {"sql-injection"}
