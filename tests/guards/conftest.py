import functools

import pytest

from claude_orchestrator import Session, run


def _ask(prompt, **options):
    with Session.start(trust=True, **options) as session:
        return session.ask(prompt)


@pytest.fixture(params=["in_place", "worktree", "session"])
def work(request, repo):
    """Takes a prompt to its result or reply, in each of the ways that share the guards."""
    if request.param == "session":
        return functools.partial(_ask, cwd=repo)
    return functools.partial(run, cwd=repo, worktree=request.param == "worktree")
