"""What a scripted session does on a `ScriptedGitHub`.

The stand-in for `claude` is another process, so it asks for these things over loopback.
"""

from __future__ import annotations

import contextlib
import json

from claude_orchestrator.testing.cloud_programs import State, git
from claude_orchestrator.testing.github.server import Request, Response, serving
from claude_orchestrator.testing.github.service import ScriptedGitHub


def serving_sessions(github: ScriptedGitHub) -> contextlib.AbstractContextManager[str]:
    def answer(request: Request) -> Response:
        try:
            return Response.json(_ACTIONS[request.target](github, json.loads(request.body)))
        except Exception as error:
            return Response.text(repr(error), 500)

    return serving(answer)


def _exists(github: ScriptedGitHub, session: State) -> bool:
    return session["repo"] in github


def _push(github: ScriptedGitHub, session: State) -> str:
    repo, branch, base = github[session["repo"]], session["branch"], session["base_branch"]
    if base and not repo.tip(branch) and (start := repo.tip(base)):
        git(repo.path, "update-ref", f"refs/heads/{branch}", start)
    return repo.commit(branch, {}, "Do the work", "claude")


def _open(github: ScriptedGitHub, session: State) -> str:
    repo, base = github[session["repo"]], session["base_branch"]
    can_be_base = base and base != session["branch"] and repo.tip(base)
    return repo.open_pull(session["branch"], "Do the work", base=base if can_be_base else None).url


_ACTIONS = {"/exists": _exists, "/push": _push, "/open": _open}
