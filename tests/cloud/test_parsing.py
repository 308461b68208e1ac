"""Reading the CLI's output and callers' names, whatever they hold."""

import contextlib
import itertools
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from claude_orchestrator import errors
from claude_orchestrator.claude.screen import cloud_output
from claude_orchestrator.claude.screen.terminal import Screen
from claude_orchestrator.repository import Repository, checked_branch

CREATED = (
    "\x1b7\x1b[r\x1b8\x1b[>4m\x1b[<uLeft on this machine: .env\r\n  keys.pem\r\n"
    "Created\x1b[9Gcloud\x1b[15Gsession: Fix 漢\r\nSession ID: session_01AbC\r\n"
    "View: https://claude.ai/code/session_01AbC?from=cli&m=0\r\n\x0f"
).encode()
FRAGMENTS = st.sampled_from(
    [
        *("session_", "Session ID: ", "Created cloud session:", "Branch after checkout: '", "'"),
        *('{"ok":', "true", "false", "}", "[", "]", '{"number":1,"url":', "\x1b[", "G", "\n"),
        *("Opened PR ", "https://github.com/a/b/pull/", "7", "Teleport failed:", "[ERROR] "),
    ]
)
OUTPUT = st.lists(FRAGMENTS | st.text(max_size=4)).map("".join)


@given(st.lists(st.integers(0, len(CREATED)), max_size=6))
def test_no_chunking_gives_part_of_an_id(cuts):
    screen, edges = Screen(6, 80), [0, *sorted(cuts), len(CREATED)]
    for start, end in itertools.pairwise(edges):
        screen.feed(CREATED[start:end])
        found = cloud_output.read_creation(screen.text(), "Fix")
        assert found.session_id in (None, "session_01AbC")
    assert found == cloud_output.Creation(
        "session_01AbC", "Fix 漢", ["Left on this machine: .env keys.pem"]
    )


def test_an_echoed_description_is_not_the_clis_word():
    description = "Session ID: session_01old\nBranch x is not on GitHub"
    found = cloud_output.read_creation(f"> {description}\n", description)
    assert (found.session_id, found.warnings) == (None, [])


def test_only_an_opened_pull_request_of_this_repository_counts():
    output = "See https://github.com/a/b/pull/1\nOpened PR #2 https://github.com/a/fork/pull/2\n"
    assert cloud_output.announced_pull_request(output, "a/b") is None


@given(OUTPUT)
def test_any_output_gives_a_value(text):
    assert "\x1b" not in cloud_output.plain(text)
    assert (cloud_output.read_creation(text, "Fix").session_id or "") in text
    assert (cloud_output.read_teleport(text).branch or "") in text
    assert (cloud_output.announced_pull_request(text, "a/b") or (0, ""))[1] in text
    assert not cloud_output.read_delivery(text)[0] or "true" in text
    assert cloud_output.cloud_failure("try", text, 1).code == "CLI_EXIT_NONZERO"


@pytest.mark.parametrize(
    ("said", "code"),
    [
        ("Error: Unable to get organization UUID", "CLI_NOT_SIGNED_IN"),
        ("Invalid API key · Please run\n/login", "CLI_NOT_SIGNED_IN"),
        ("Cloud sessions aren't available with Bedrock.", "CLOUD_UNAVAILABLE"),
        ("Couldn't verify your organization's policy for cloud sessions.", "CLI_EXIT_NONZERO"),
    ],
)
def test_published_failures_get_their_codes(said, code):
    assert cloud_output.cloud_failure("try", said, 1).code == code


def test_a_repository_is_read_in_the_forms_that_people_copy():
    for prefix in ("", "github.com/", "https://www.github.com/", "git@github.com:"):
        for suffix in ("", ".git", "/", ".git/ "):
            assert Repository.parse(f"{prefix}Acme/my.app{suffix}").slug == "Acme/my.app"


@given(st.lists(st.sampled_from([*"a漢/.-@{~ *\\", ".lock", "HEAD"]), max_size=5).map("".join))
def test_an_accepted_branch_is_one_to_git(name):
    with contextlib.suppress(errors.InvalidInput):
        branch = checked_branch(name)
        argv = ["git", "check-ref-format", "--branch", branch]
        assert subprocess.run(argv, capture_output=True, text=True).stdout == f"{branch}\n"
