"""The real service. It spends from the signed-in account, and opens a pull request.

CLAUDE_ORCHESTRATOR_LIVE_REPO=owner/scratch pytest -m live tests/cloud
"""

import os

import pytest

from claude_orchestrator import CloudSession, plan_usage

pytestmark = pytest.mark.live


@pytest.fixture
def model(tmp_path, monkeypatch):
    """No scripted model: the account's own HOME and CLI, with a store that is thrown away."""
    monkeypatch.setenv("CLAUDE_ORCHESTRATOR_HOME", str(tmp_path / "store"))


def test_the_plan_has_a_session_window():
    assert "session" in [window.kind for window in plan_usage().windows]


@pytest.mark.timeout(1800)
def test_a_session_takes_a_message_and_opens_a_pull_request():
    repo = os.environ.get("CLAUDE_ORCHESTRATOR_LIVE_REPO")
    assert repo, "Set CLAUDE_ORCHESTRATOR_LIVE_REPO to a scratch repository, as owner/name"
    session = CloudSession.start("Add hello.txt, holding one greeting.", repo=repo, trust=True)
    assert session.wait().title, session.cli.stdout
    session.send("Then push the branch, and open a pull request.")
    found = session.wait_for_pull_request(1200)
    assert found.branch != found.base_branch
    assert found.pr_url.lower() == f"https://github.com/{found.repo}/pull/{found.pr_number}".lower()
