import contextlib

import pytest

import claude_orchestrator as co


@pytest.fixture
def start(repo, model):
    """Starts conversations in the repository, and stops them after the test."""
    model.when("").reply("Fine")
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            co.Conversation.start(**{"cwd": repo} | options)
        )
