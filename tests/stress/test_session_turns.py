import pytest

from claude_orchestrator import Session
from tests.interactive.conftest import socket

__all__ = ["socket"]


@pytest.mark.stress
@pytest.mark.parametrize("in_tmux", [False, True])
def test_no_turn_of_200_is_lost_doubled_or_mismatched(model, repo, socket, in_tmux):
    prompts = [f"turn {n:03}" + ["", "\n\twith a tab", "\nmore" * 5][n % 3] for n in range(200)]
    for n in range(200):
        model.when(f"turn {n:03}").reply(f"reply {n}")
    place = {"tmux": True, "tmux_socket": socket} if in_tmux else {}
    with Session.start(cwd=repo, trust=True, **place) as session:
        replies = [session.ask(prompt, timeout=60).text for prompt in prompts]
    assert replies == [f"reply {n}" for n in range(200)]
    assert model.prompts == prompts and len(model.requests) == 200
    assert [request.reply.text for request in session.requests()] == replies
