import time
from contextlib import aclosing

import pytest

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.client import LimitExceededError, UnavailableError
from ferrum.services.review.github.api import Api
from ferrum.services.review.github.posting import MAX_COMMENTS, PullRequest
from tests.services.review.github_mock import TOKEN, GitHub
from tests.services.review.support import CONTROLLER, SHOP, in_a_class
from tests.support import git, make_repository, run_cli, write_files

COMPARISON = 'boolean is(String s) { return s == "a"; }\n'


@pytest.fixture
def github(workspace):
    harmless = CONTROLLER.replace("named(name)", 'named("x")')
    make_repository(
        workspace, SHOP | {"src/Orders.java": harmless, "Old.java": in_a_class(COMPARISON)}
    )
    git(workspace, "remote", "add", "origin", "git@github.example:acme/shop.git")
    git(workspace, "switch", "--create", "work")
    write_files(workspace, SHOP | {"New.java": in_a_class(COMPARISON)})
    git(workspace, "add", "--all")
    git(workspace, "commit", "--message=Work")
    with GitHub(workspace) as github:
        yield github


@pytest.fixture
def cli(github, environ, workspace):
    def run(*options, **variables):
        variables = environ | {"GITHUB_API_URL": github.url, "GITHUB_TOKEN": TOKEN} | variables
        return run_cli("review", "--pr", 7, *options, environ=variables, cwd=workspace)

    return run


@pytest.fixture
async def post(github):
    async def sleep(seconds):
        post.waits.append(seconds)

    async def post(places=(("src/Orders.java", 9), ("New.java", 2), ("Old.java", 2))):
        review = pb.ReviewCodeResponse(summary="Some findings.", rules=[{"id": "r", "title": "R"}])
        for number, (path, line) in enumerate(places):
            fingerprint, message = f"{number:016x}:1", "It is wrong. " * 6
            review.findings.add(
                rule="r", path=path, line=line, message=message, fingerprint=fingerprint
            )
        return await (await PullRequest.open(api, "acme/shop", 7)).post(review)

    post.waits = []
    async with aclosing(Api(github.url, TOKEN, sleep)) as api:
        yield post


def anchors(review):
    return [(comment["path"], comment["line"]) for comment in review["comments"]]


def test_one_review_is_posted_once_and_only_when_asked_for(cli, github, workspace):
    write_files(workspace, {"New.java": "\n" + in_a_class(COMPARISON)})

    looked, first, second = cli(), cli("--post"), cli("--post", "--fail-on", "high")

    assert (looked.returncode, first.returncode, second.returncode) == (0, 0, 1)
    (review,) = github.reviews
    # The query isn't in the diff, so its comment stands on the line that now leads to it.
    assert anchors(review) == [("src/Orders.java", 9)]
    # A file that isn't as in the pull request gets no anchor.
    assert "`New.java:3`" in review["body"]
    assert "nothing new" in second.stderr


@pytest.mark.long
def test_a_token_that_may_only_read_gives_annotations_in_actions(cli, github):
    github.refusals = [(403, {})] * 2

    elsewhere, in_actions = cli("--post"), cli("--post", GITHUB_ACTIONS="true")

    assert (elsewhere.returncode, in_actions.returncode) == (2, 0)
    assert "pull-requests: write" in elsewhere.stderr
    assert "::error title=ferrum%3A sql-injection,file=src/Store.java,line=8::" in in_actions.stdout


@pytest.mark.long
def test_a_wrong_set_up_names_its_cause(cli, github, workspace):
    assert "check GITHUB_TOKEN" in cli(GITHUB_TOKEN="another").stderr
    assert "check --repo and --pr" in cli("--repo", "acme/other").stderr
    git(workspace, "switch", "main")
    assert "gh pr checkout 7" in cli("--post").stderr
    assert not github.posts


async def test_what_the_diff_doesnt_show_goes_in_the_body_and_pages_are_read(post, github):
    github.files[:0] = [{"filename": f"image{n}.png"} for n in range(250)]
    github.reviews += [{"body": "Looks fine"}] * 120

    first, second = await post(), await post()

    assert (first.inline, first.in_the_body, second.repeated, github.posts) == (2, 1, 3, 1)
    assert anchors(github.reviews[-1]) == [("src/Orders.java", 9), ("New.java", 2)]
    assert "`Old.java:2`" in github.reviews[-1]["body"]


async def test_findings_that_dont_fit_wait_for_the_next_run(post, github):
    many = [("New.java", line) for line in range(2, 602)]
    github.files[0]["patch"] = "@@ -0,0 +1,603 @@\n" + "+\n" * 603

    first, second = await post(many), await post(many)

    assert (first.inline, second.left_over) == (MAX_COMMENTS, 0)
    assert first.left_over == second.inline + second.in_the_body > 0


async def test_a_refused_anchor_moves_all_into_the_body(post, github):
    github.refusals = [(422, {})]

    assert (await post()).in_the_body == 3


async def test_rate_limits_are_waited_out_if_they_are_short(post, github):
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 3000)}
    github.refusals = [(403, spent), (403, {"retry-after": "7"}), (429, {})]

    with pytest.raises(LimitExceededError, match="try again in"):
        await post()
    await post()

    assert (post.waits, len(github.reviews)) == ([7, 60], 1)


async def test_a_write_whose_fate_is_unknown_isnt_sent_twice(post, github):
    github.refusals = [(502, {})]

    with pytest.raises(UnavailableError):
        await post()

    assert github.posts == 1
