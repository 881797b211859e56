"""A pull request on loopback, with the rules by which GitHub refuses a review."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support import git

TOKEN, PULL = "made-up-token", "/repos/acme/shop/pulls/7"


class GitHub:
    """It is the change from `main` to the commit that is checked out."""

    def __init__(self, repository):
        self.head, self.base = (git(repository, "rev-parse", r).strip() for r in ("HEAD", "main"))
        self.files = []
        for name in git(repository, "diff", "--name-only", "main", "HEAD").splitlines():
            patch = git(repository, "diff", "main", "HEAD", "--", name)
            self.files.append({"filename": name, "patch": patch[patch.index("@@") :]})
        self.reviews, self.posts = [], 0
        self.refusals = []
        """Answers for the next writes, each a status and headers."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def accepts(self, review):
        bodies = [review["body"], *(comment["body"] for comment in review["comments"])]
        is_whole = review.get("event") == "COMMENT" and review.get("commit_id") == self.head
        fits = all(0 < len(body) <= 65_536 for body in bodies)
        return is_whole and fits and all(map(self._is_anchored, review["comments"]))

    def _is_anchored(self, comment):
        patch = next(
            (f.get("patch", "") for f in self.files if f["filename"] == comment["path"]), ""
        )
        shown, number = set(), 0
        for line in patch.splitlines():
            if start := re.match(r"@@ \S+ \+(\d+)", line):
                number = int(start[1])
            elif line[:1] in "+ ":
                shown.add(number)
                number += 1
        return comment["side"] == "RIGHT" and comment["line"] in shown


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        github, address = self.server.github, urlsplit(self.path)
        lists = {f"{PULL}/files": github.files, f"{PULL}/reviews": github.reviews}
        if self.headers["authorization"] != f"Bearer {TOKEN}":
            self._answer(401, {"message": "Bad credentials"})
        elif address.path == PULL:
            self._answer(200, {"head": {"sha": github.head}, "base": {"sha": github.base}})
        elif address.path in lists:
            query = {name: int(values[0]) for name, values in parse_qs(address.query).items()}
            size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
            rest = lists[address.path][size * (page - 1) :]
            link = {"link": f'<{github.url}{address.path}?page={page + 1}>; rel="next"'}
            self._answer(200, rest[:size], link if rest[size:] else {})
        else:
            self._answer(404, {"message": "Not Found"})

    def do_POST(self):
        github = self.server.github
        review = json.loads(self.rfile.read(int(self.headers["content-length"])))
        github.posts += 1
        if github.refusals:
            status, headers = github.refusals.pop(0)
            self._answer(status, {"message": "Refused"}, headers)
        elif self.path == f"{PULL}/reviews" and github.accepts(review):
            github.reviews.append(review)
            self._answer(200, {"html_url": f"{github.url}/review/{len(github.reviews)}"})
        else:
            self._answer(422, {"message": "Unprocessable Entity"})

    def _answer(self, status, content, headers=None):
        body = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"content-length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
