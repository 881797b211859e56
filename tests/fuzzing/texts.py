"""The strings of generated requests.

None names a host but the test's own, a place outside the test's folder, a program that does
anything, or an outside agent. A field that could name one has a closed list here.
"""

import json
import os
import shlex

from tests.fuzzing.mutation import ODD_TEXTS, ODD_TIMES, mutate_json
from tests.fuzzing.targets import patches, queries, tokens, traces
from tests.services.payments import shop

FILES = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": "def test_nothing():\n    pass\n",
    "f": "one\n\ntwo\nthree\n",
    "notes/a.md": "# Notes\n\nThe adder subtracts.\n",
    "A.java": 'class A { boolean f(String s) { return s == ""; } }\n',
    "trace.jsonl": traces.SEEDS[0],
    "suite.jsonl": '{"id": "a", "text": "Fix add", "check": "false"}\n',
    "binary": b"\0\xff\xfe",
    "TASKS.md": "- [ ] Fix add\n  id: a\n  check: false\n",
}
_PATHS = [
    *(".", "..", "../outside", "./", "f/", "f/x", "a//b", "notes/../f", ".git", ".git/config"),
    *("~", "~/x", "~no-such-user", "link", "loop", "loop/x", "pipe", "binary", "C:\\x", "CON"),
    *("-", "--help", ":(x)", "**", "**/*", "[a", "{a,b", "a/" * 1500, "é" * 200, "x" * 256),
]
_ODD = [
    *(text for text in ODD_TEXTS if text != "\\"),
    *ODD_TIMES,
    *("a\0b", " a ", "a\nb", "a\\", "a:b", "a=b", "a,b", "a b", "a'b", "A", "null", "[]", "{}"),
    *("-0", "0.0000000000001", "1e30", "1e999999999", "sNaN", "1_0", str(2**31), str(2**63)),
    *(
        "9" * 18,
        "1:1",
        "1.2.3",
        "AAAA",
        "e30",
        "W10=",
        "(a*)*b",
        "a AND",
        "HEAD~9",
        "@{",
        "[" * 3000,
    ),
]
_ADDRESS = "0x" + "12" * 20
_AMOUNTS = ["0.50", "10"]
_ASKED = {"id": "a", "role": "planner", "type": "plan", "instructions": "Plan", "seconds": 9}
_PLAUSIBLE = {
    **dict.fromkeys(
        ("path", "paths"), ("calc.py", "f", "notes", "A.java", "trace.jsonl", "new.py")
    ),
    **dict.fromkeys(("usd", "budget", "limit", "cost", "max_amount", "input", "output"), _AMOUNTS),
    **dict.fromkeys(("address", "aave_pool", "tokens", "vaults"), (_ADDRESS,)),
    **dict.fromkeys(("base", "commit", "solution", "branch"), ("HEAD", "main")),
    **dict.fromkeys(("not_before", "not_after", "execution_date"), ("2030-01-01T00:00:00Z",)),
    **dict.fromkeys(("token", "payment", "receipt", "checkout_jwt"), tokens.SEEDS[-2:]),
    "checkout": [json.dumps(tokens.OFFER)],
    "request": [json.dumps(_ASKED | {"schema": {"type": "object", "properties": {"a": {}}}})],
    "jwks": [json.dumps(shop.PERSON.public.jwk)],
    "patch": [seed.rpartition(patches.DIVIDER)[2] for seed in patches.SEEDS],
    "query": ["add", "RETURN $a", "CREATE (n {a: $a}) RETURN n", *queries.SEEDS[:8]],
    "text": ["Fix add", "The adder subtracts.", traces.SEEDS[-1]],
    "workspace": [""],
    "namespace": ["", "n"],
    "page_token": [""],
    "request_id": ["", "", "r"],
    "tests": ["tests/test_calc.py"],
    "old_text": ["a - b", "two"],
    "suite": ["suite.jsonl"],
    "by": ["model", "task", "agent", "day", "domain"],
    "provider": ["", "openai", "anthropic"],
    "currency": ["USD", "JPY"],
    "chain": ["ethereum"],
    "assets": ["bitcoin", f"ethereum:{_ADDRESS}"],
    "resume": ["", "", "latest"],
    "size": ["small"],
    "servers": ["memory"],
    "scenario": ["coding"],
    **{name: [""] for name in ("profile", "image", "snapshot", "driver", "secret")},
}
_URLS = ("url", "webhook", "a2a", "upstream")
_SCRIPTS = ("agent_command", "command", "check")


class Texts:
    def __init__(self, folder, url):
        """`folder` holds the workspace, and `url` is the address of the test's server."""
        self._folder, self._url = str(folder), url
        self._paths = [*_PATHS, f"{folder}/workspace", f"{folder}/workspace/f", f"{folder}/absent"]
        self._heard = {}

    def hear(self, name, text):
        """Keep a string of a reply, for later requests."""
        if text and len(text) < 5000 and self._stays_here(text):
            for key in {name.removesuffix("s"), "id" if name.endswith("_id") else name}:
                self._heard.setdefault(key, {})[text] = None

    def plausible(self, name, random):
        if name in _URLS:
            return self._url + random.choice(("/ok", "/absent"))
        if name in _SCRIPTS:
            return random.choice(("true", "false"))
        if name in ("model", "fallbacks"):
            return random.choice(("stand-in", "stand-in", "stand-in", "openai/a", "claude-a"))
        if name in ("agent", "isolation"):
            return random.choice(("", "steps")) if name == "agent" else ""
        is_id = name.endswith(("_id", "_ids")) or name in ("source", "target", "lessons")
        heard = self._heard.get(name.removesuffix("s")) or (is_id and self._heard.get("id"))
        if heard and random.random() < (0.15 if name in _PLAUSIBLE else 0.8):
            return random.choice(random.choice(([*heard][:2], [*heard][-8:])))
        return random.choice(_PLAUSIBLE.get(name, ("a", "a", "b", "c")))

    def odd(self, name, random, most):
        """`most` is the field's limit on length, if it has one."""
        text = self._odd(name, random, most)
        if name in _URLS:
            unsound = (
                "",
                "http://",
                f"{self._url}x",
                "no address",
                self._url.replace("http", "ftp"),
            )
            return random.choice((f"{self._url}/{text}",) * 2 + (random.choice(unsound),))
        if name in _SCRIPTS:
            return random.choice((f"true {shlex.quote(text)}", " ", "true '", "\n"))
        if name == "model" and random.random() < 0.5:
            return random.choice(("openai/", "ollama/", "deepseek/", "claude-", "nobody/")) + text
        return text

    def program(self, random):
        return random.choice(("true", "true", "echo", "false", "no-such-program", "", " "))

    def _odd(self, name, random, most):
        roll = random.random()
        if name in ("request", "checkout", "jwks") and roll < 0.7:
            return mutate_json(_PLAUSIBLE[name][0], random, ["patch", "advice", "run", "task"])
        if roll < 0.2:
            length = random.choice((most, most, most + 1) if most else (300, 5000, 70_000, 10**6))
            unit = random.choice(("a", "9", " ", "a ", "\n", "😀", ""))
            # What doesn't compress is what meets a database's limit on the size of a key.
            noise = (chr(random.randrange(0x20000, 0x2A000)) for _ in range(min(length, 5000)))
            return (unit * length)[:length] or "".join(noise)
        if roll < 0.4:
            return random.choice(self._paths)
        if roll < 0.55 and name not in (*_URLS, *_SCRIPTS, "patch"):
            near, odd = self.plausible(name, random), random.choice(_ODD)
            text = random.choice((near + odd, odd + near, near[:-1], near.upper()))
            return text if self._stays_here(text) else odd
        return random.choice(_ODD)

    def _stays_here(self, text):
        path = text.strip().replace("\\", "/")
        if path.startswith(("/", "~")):
            return os.path.normpath(path).startswith(f"{self._folder}/")
        return "://" not in text and path.count("..") < 2
