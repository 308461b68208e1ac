import pytest

from claude_orchestrator import CloudSession
from claude_orchestrator.testing import ScriptedCloud


@pytest.fixture
def cloud(scripted_github):
    """A service whose sessions do nothing until the test says so."""
    with ScriptedCloud(
        ["acme/app"], finishes=False, asks_trust=False, github=scripted_github
    ) as service:
        yield service


@pytest.fixture
def session(cloud):
    return CloudSession.start("Fix it", repo="acme/app").wait()
