"""Fetches and pushes over HTTP, served by git itself."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping

from claude_orchestrator.testing.github.hosted import ME, Hosted
from claude_orchestrator.testing.github.server import Request, Response

_TARGET = re.compile(r"/git/([^/]+/[^/]+?)(?:\.git)?/+(info/refs|git-\w+-pack)(?:\?(.*))?")


def serve_git(repositories: Mapping[str, Hosted], request: Request) -> Response:
    found = _TARGET.fullmatch(request.target)
    repo = repositories.get(found[1].lower()) if found else None
    if found is None or repo is None or repo.access == "none":
        return Response.text("Repository not found.", 404)
    action, query = found[2], found[3] or ""
    if "git-receive-pack" in action + query:
        if repo.archived:
            return Response.text("This repository was archived so it is read-only.", 403)
        if repo.access == "read":
            return Response.text(f"Permission to {repo.name}.git denied to {ME}.", 403)
    variables = {
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROJECT_ROOT": str(repo.bare.path),
        "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        "REQUEST_METHOD": request.method,
        "PATH_INFO": f"/{action}",
        "QUERY_STRING": query,
        "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        "CONTENT_LENGTH": str(len(request.body)),
    }
    try:
        output = repo.bare.run("http-backend", data=request.body, env=variables)
    except subprocess.CalledProcessError as error:
        # What it printed tells the client why, such as a commit that is not there.
        output = error.stdout
    if action == "git-receive-pack":
        repo.follow_branches()
    head, _, body = output.partition(b"\r\n\r\n")
    headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
    return Response(int(headers.pop("Status", "200")[:3]), body, headers)
