import pytest

from ferrum.client import InvalidArgumentError
from ferrum.services.gateway.adapters.mcp import Mcp
from ferrum.services.gateway.proxy.refusals import RefusalError
from ferrum.services.gateway.proxy.source import Source
from ferrum.services.gateway.proxy.table import Table

GOOD = """\
[pools.app]
upstreams = [
    "http://127.0.0.1:1",
]

[[routes]]
name = "site"
pool = "app"

[[routes]]
name = "admin"
path = "/admin/"
methods = ["get"]
pool = "app"

[[routes]]
name = "tenant"
hosts = ["*.Example.test"]
pool = "app"
"""


def table(text):
    return Table(Source("g.toml", text), {"mcp": Mcp})


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('name = "admin"', "name = admin", "line 11"),
        (
            'path = "/admin/"',
            'pth = "/a"',
            "line 12: routes.pth: there is no such setting; did you mean path",
        ),
        ('"/admin/"', '"/admin/*"', "line 12: routes.path: use the start of a path"),
        ('"http://', '"ftp://', "line 2: pools.app.upstreams: use an address"),
        ('"http://127.0.0.1:1"', '"${HOST}"', "line 2: .* HOST isn't set"),
        ('["get"]\npool = "app"', '["get"]', "line 10: routes.pool: it is missing"),
        (
            '["get"]\npool = "app"',
            '["get"]\npool = "ap"',
            "line 14: .*'ap' isn't among the pools: app",
        ),
        ('methods = ["get"]', 'rate = "fast"', "line 13: routes.rate"),
        (
            'methods = ["get"]',
            'retries = "2"',
            "line 13: routes.retries: it should be a valid integer",
        ),
        ('methods = ["get"]', 'keys = ["ci"]', "line 13: .*'ci' isn't among the keys"),
        ('methods = ["get"]', 'adapter = "mcp"', "line 10: routes.options.tools: it is missing"),
        (
            'hosts = ["*.Example.test"]',
            "",
            "line 16: routes: it has the name or the requests of site",
        ),
        (
            'name = "site"',
            'name = "site"\nhosts = ["a.test", "*.example.test"]',
            "line 17: routes: it has the name or the requests of site",
        ),
        (
            'name = "site"',
            'name = "site"\npath = "/admin"\nmethods = ["get", "put"]',
            "line 12: routes: it has the name or the requests of site",
        ),
        ("[pools.app]", 'admin = "0.0.0.0:1"\n[pools.app]', "line 1: admin: .*admin_key"),
    ],
)
def test_a_fault_names_its_line(old, new, said):
    with pytest.raises(InvalidArgumentError, match=said):
        table(GOOD.replace(old, new))


@pytest.mark.parametrize(
    ("host", "method", "path", "outcome"),
    [
        ("a", "GET", "/administer", "site"),
        ("a", "HEAD", "/admin", "admin"),
        ("a", "GET", "/%61dmin/x%20y", "admin"),
        ("a", "GET", "/a//b;c/.well-known", "site"),
        ("one.example.test", "POST", "/admin", "tenant"),
        ("badexample.test", "POST", "/admin/x", 405),
        *(("a", "GET", path, 400) for path in ("//admin", "/admin%2fx", "/admin;x", "/admin\\x")),
        *(("a", "GET", f"/x/{dots}/admin", 400) for dots in (".", "..", "%2e%2E", "..;", "y%2f..")),
    ],
)
def test_the_most_specific_route_gets_a_request_and_no_spelling_gets_round_it(
    host, method, path, outcome
):
    try:
        assert table(GOOD).match(host, method, path)[0].name == outcome
    except RefusalError as refusal:
        assert refusal.status == outcome  # noqa: PT017


def test_a_route_without_a_name_keeps_its_rate_limit_when_another_is_put_before_it():
    pool, route = GOOD.partition("[[")[0], '[[routes]]\npool = "app"\nrate = "1/day"\n'
    earlier = table(pool + route)
    earlier.routes[0].limiter.take("ann")

    new, old = Table(Source("g.toml", f'{pool}{route}path = "/new"\n{route}'), {}, earlier).routes

    new.limiter.take("ann")
    with pytest.raises(RefusalError, match="too many"):
        old.limiter.take("ann")
