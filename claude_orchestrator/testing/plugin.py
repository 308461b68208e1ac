"""The pytest plugin, which pytest loads by itself once the package is installed."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from claude_orchestrator.testing.github.service import ScriptedGitHub
from claude_orchestrator.testing.model import ScriptedModel


@pytest.fixture
def scripted_claude() -> Iterator[ScriptedModel]:
    """The real CLI against a scripted model, with a fresh HOME and job store."""
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def scripted_github(scripted_claude: ScriptedModel) -> Iterator[ScriptedGitHub]:
    """The real `gh` and git against a GitHub on loopback, which has no repositories yet."""
    with ScriptedGitHub() as github:
        yield github


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Iterator[None]:
    """Make an unscripted prompt fail the test itself, and not only its teardown."""
    model = getattr(item, "funcargs", {}).get("scripted_claude")
    try:
        yield
    finally:
        if isinstance(model, ScriptedModel):
            model.check()
