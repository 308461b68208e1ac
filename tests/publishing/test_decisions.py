"""What `publish` decides, as pure code on recorded input."""

import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import claude_orchestrator as co
from claude_orchestrator.github import hosts, limits
from claude_orchestrator.github.api import Check, Remark, without_superseded
from claude_orchestrator.github.gh import read_answer
from claude_orchestrator.publishing import checks, wording
from claude_orchestrator.publishing.options import MAX_BODY, publish_config
from claude_orchestrator.publishing.spec import Source
from claude_orchestrator.repository import Repository
from tests.support import git

DATE = "Tue, 01 Jan 2030 00:00:00 GMT"
PIECES = [
    "@",
    "a",
    "#",
    "1",
    "`",
    "```",
    "\n",
    " ",
    "GH-",
    "/issues/",
    "&",
    "_",
    "[skip ci]",
    "\x1b",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def runs(*results):
    return [Check(str(number), f"check {number}", result) for number, result in enumerate(results)]


@pytest.mark.parametrize(
    ("results", "quiet", "verdict"),
    [
        ((), 59, "pending"),
        ((), 60, "none"),
        (("success", "skipped", "neutral"), 9, "pending"),
        (("success", "skipped", "neutral"), 10, "passed"),
        (("success", None), 999, "pending"),
        (("failure", None), 0, "failed"),
        *((("success", end), 99, "failed") for end in ("cancelled", "action_required", "novel")),
    ],
)
def test_the_verdict_on_a_commit(results, quiet, verdict):
    assert checks.verdict(runs(*results), quiet) == verdict


def test_the_quiet_time_starts_again_with_each_check_and_commit():
    seen, one, two = checks.Appearances(), runs("success"), runs("success", "success")
    looks = [("a", one, 0), ("a", one, 8), ("a", two, 9), ("a", two, 20), ("b", two, 21)]
    assert [seen.quiet(c, found, at, at + 1) for c, found, at in looks] == [0, 7, 0, 10, 0]


def test_a_check_that_ends_may_start_another():
    seen = checks.Appearances()
    seen.quiet("a", runs(None), 0, 0)
    assert [seen.quiet("a", runs("success"), at, at) for at in (300, 310)] == [0, 10]


def test_a_missing_check_of_an_earlier_commit_is_waited_for():
    verdicts = [checks.verdict(runs("success"), quiet, ["other"]) for quiet in (59, 60)]
    assert verdicts == ["pending", "passed"]


def test_only_a_cancelled_run_is_superseded_by_a_later_one():
    ends = ["cancelled", "failure", "success", "cancelled"]
    given = [Check(str(8 + number), "tests", end) for number, end in enumerate(ends)]
    assert without_superseded(given) == given[1:]


def test_of_two_checks_with_one_name_the_worse_stands():
    pair = [Check("1", "tests", "failure"), Check("2", "tests", "success")]
    assert checks.states_by_name(pair) == checks.states_by_name(pair[::-1]) == {"tests": "failed"}


@pytest.mark.parametrize(
    ("reviews", "asking"),
    [
        ("a:CHANGES_REQUESTED a:COMMENTED a:PENDING b:APPROVED", ["a"]),
        ("a:CHANGES_REQUESTED a:APPROVED", []),
        ("a:APPROVED a:CHANGES_REQUESTED", ["a"]),
        ("a:CHANGES_REQUESTED a:DISMISSED", []),
    ],
)
def test_a_request_for_changes_lasts_until_its_author_lifts_it(reviews, asking):
    given = [Remark(user={"login": r[0]}, state=r[2:], body=None) for r in reviews.split()]
    assert [review.login for review in checks.open_requests(given)] == asking


@given(TEXTS)
def test_text_mentions_nobody_and_closes_nothing(text):
    made = wording.inert(text)
    assert not re.search(r"(?<![a-zA-Z0-9])@[a-z0-9]|#\d|\bGH-\d|/issues/\d|\[skip ci\]|\x1b", made)
    assert made.replace("\u200b", "") == text.replace("\x1b", "\\x1b")


@given(TEXTS)
def test_quoted_text_cannot_end_its_block(text):
    first, *inner, last = wording.fenced(text).split("\n")
    assert first == f"{last}text" and last not in "\n".join(inner)


def test_a_token_is_masked_wherever_a_text_is_cut():
    token = "ghp_" + "Z" * 36
    for gap in range(2950, 3001, 5):
        assert "Z" not in wording.shortened(f"{' ' * gap}{token} and more{'.' * 5000}")
    assert "secret" not in wording.inert("https://me:secret@example.com/x")


def test_a_default_body_fits_however_large_the_work_is():
    huge = wording.shortened("@a `" * 10**6)
    source = Source(key="k", asked=[huge] * 500, said=huge, checks=[huge] * 500, cost_usd=1)
    body = wording.default_body(source, ["A " + "x" * 4000] * 10**4, "", "A\rB\r\nC\n")
    assert len(body) <= MAX_BODY and body.endswith("A\nB\nC")


def test_a_log_is_cut_to_what_came_before_the_last_error():
    lines = [
        *["noise"] * 10**5,
        "\x1b[31massert 1 == 2\x1b[0m",
        "##[error]Exit 1",
        *["tidy"] * 10**4,
    ]
    log = "".join(f"2030-01-01T00:00:00.0000000Z {line}\r\n" for line in lines).encode() + b"\xff"
    excerpt = wording.log_excerpt(log)
    assert "noise\nassert 1 == 2\n##[error]Exit 1" in excerpt and len(excerpt) < 21_000


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after": "30", "x-ratelimit-remaining": "0", "x-ratelimit-reset": "9"}, 30),
        ({"retry-after": DATE.replace("00:00:00", "00:02:00")}, 121),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1893456600"}, 601),
        ({"x-ratelimit-remaining": "7", "x-ratelimit-reset": "1893456600"}, None),
        ({"retry-after": "soon"}, None),
    ],
)
def test_a_refusal_is_waited_out_by_githubs_clock(headers, wait):
    assert limits.named_wait({"date": DATE, **headers}, now=0) == wait


def test_only_a_limit_is_taken_for_one():
    assert limits.is_rate_limit(403, {}, "You have exceeded a secondary rate limit")
    assert not limits.is_rate_limit(403, {"x-ratelimit-remaining": "9"}, "Resource not accessible")
    assert [limits.unnamed_wait(n) for n in (1, 2, 99)] == [60, 120, 900]


def test_writes_keep_within_both_limits():
    times = [0.0]
    for _ in range(1200):
        times.append(times[-1] + limits.wait_before_write([times[-1] - t for t in times]))
    assert min(b - a for a, b in itertools.pairwise(times)) == 1
    assert min(b - a for a, b in zip(times, times[500:], strict=False)) == 3600


def test_what_gh_prints_is_read():
    said = b"HTTP/2.0 422 Unprocessable\nRetry-After: 3\r\n\r\n"
    said += b'{"message":"No",\n\n"errors":[{"message":"Why"}]}'
    answer = read_answer(said, b"gh: No (HTTP 422)")
    assert (answer.status, answer.headers, answer.reason) == (422, {"retry-after": "3"}, "No: Why")
    assert read_answer(b"", b"error connecting")[::2] == (0, b"error connecting")


@given(st.binary(max_size=40), st.sampled_from([b"", b"HTTP/1.1 502 Bad\n\r\n", b"HTTP/1.1 200\n"]))
def test_any_output_of_gh_gives_a_printable_reason(rest, start):
    assert "\x1b" not in read_answer(start + rest, b"").reason


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("acme/api", "https://ghe.example/acme/api.git"),
        ("github.com/acme/api", "https://github.com/acme/api.git"),
        ("https://me:p@ss@GHE.example:8443/acme/api.git/", "https://ghe.example:8443/acme/api.git"),
        ("ssh://git@ssh.github.com:443/acme/api", "git@github.com:acme/api.git"),
        ("org-1@github.com:acme/api.git", "org-1@github.com:acme/api.git"),
    ],
)
def test_an_address_keeps_its_host_and_loses_its_password(text, url):
    assert Repository.on_any_host(text, "ghe.example").url == url


def test_the_hosts_are_those_of_gh(model, repo, monkeypatch):
    git(repo, "remote", "add", "origin", "work:acme/api")
    git(repo, "config", "url.https://ghe.example/.insteadOf", "work:")
    with pytest.raises(co.GitHubError, match="gh auth login --hostname"):
        hosts.origin_of(repo)
    (model.home / ".config/gh").mkdir(parents=True)
    (model.home / ".config/gh/hosts.yml").write_text("ghe.example:\n    user: me\n")
    assert hosts.origin_of(repo).repository == hosts.named_repository("acme/api")
    assert hosts.default_host() == "ghe.example"
    git(repo, "config", "remote.origin.pushurl", "https://ghe.example/me/fork")
    with pytest.raises(co.GitHubError, match="pushes elsewhere"):
        hosts.origin_of(repo)
    monkeypatch.setenv("GH_HOST", "Other.example")
    assert hosts.default_host() == "other.example"


@pytest.mark.parametrize(
    "options",
    [
        *({"title": " "}, {"title": "x" * 257}, {"body": "x" * 65_537}, {"body": "\0"}),
        *({"base": "-x"}, {"base": "a..b"}, {"labels": [""]}, {"labels": [1]}),
        *({"reviewers": "a, b"}, {"repair": -1}, {"repair": True}, {"repair": 1.5}),
        *({"merge": "yes"}, {"timeout": 0}, {"lables": []}),
    ],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(co.InvalidInput, match=next(iter(options)).removesuffix("s")):
        publish_config(options)
