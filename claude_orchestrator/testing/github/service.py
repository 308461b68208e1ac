"""The stand-in as a whole: its servers, its variables and its repositories."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from claude_orchestrator.checking import check_positive, check_type
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.testing import variables
from claude_orchestrator.testing.github.arguments import check_amount, check_branch, check_form
from claude_orchestrator.testing.github.bare import Bare, MergeMethod
from claude_orchestrator.testing.github.checks import Checks
from claude_orchestrator.testing.github.faults import Rule, Rules, matching
from claude_orchestrator.testing.github.hosted import ME, Access, Hosted
from claude_orchestrator.testing.github.pull import ScriptedPull
from claude_orchestrator.testing.github.repository import ScriptedRepository
from claude_orchestrator.testing.github.routes import route, serve_log
from claude_orchestrator.testing.github.server import Request, Response, serving
from claude_orchestrator.testing.github.transfer import serve_git

_TOKENS = dict.fromkeys(("GH_TOKEN", "GH_ENTERPRISE_TOKEN"), "scripted-github-needs-no-account")
_RATE_LIMITED = "You have exceeded a secondary rate limit. Please wait before you try again."
_Handle = Callable[[], Response | None]


class ScriptedGitHub:
    """A stand-in for GitHub on this machine, which the real `gh api` and git can talk to.

    Use it in a `with` block inside that of a `ScriptedModel`, and fill it with `add_repository`.
    `github[name]` gives a repository again. You are signed in as "me". If one of your callbacks
    raises, that call is answered with status 500, and the error is raised when the block ends.

    Args:
        host: The host to stand in for. Any other than "github.com" acts as GitHub Enterprise.
        speed: How many times faster than real time its checks run, and `publish` waits for them.

    Attributes:
        host: The host that it stands in for.
        speed: How many times faster than real time it runs.
        requests: The method, path and status of each API call. A dropped call has the status 0.
    """

    def __init__(self, host: str = "github.com", speed: float = 20) -> None:
        check_form("host", host, r"[a-z0-9]+([.-]+[a-z0-9]+)*", "github.example.com")
        check_type("speed", speed, float)
        check_positive("speed", speed)
        self.host = host
        self.speed = speed
        self.requests: list[tuple[str, str, int]] = []
        self._api = "https://api.github.com" if host == "github.com" else f"https://{host}/api/v3"
        self._hosted: dict[str, Hosted] = {}
        self._repositories: dict[str, ScriptedRepository] = {}
        self._callbacks, self._faults = Rules(), Rules()
        self._errors: list[BaseException] = []
        self._entered: Path | None = None
        self._address = ""
        self._cleanup = contextlib.ExitStack()

    @property
    def pulls(self) -> list[ScriptedPull]:
        """Every pull request, repository by repository."""
        return [pull for repo in list(self._hosted.values()) for pull in repo.pulls]

    def __contains__(self, name: str) -> bool:
        check_type("name", name, str)
        return name.lower() in self._repositories

    def __getitem__(self, name: str) -> ScriptedRepository:
        if name not in self:
            raise InvalidInput(f"There is no {name!r:.80}. Make it with add_repository().")
        return self._repositories[name.lower()]

    def add_repository(
        self,
        name: str,
        files: Mapping[str, str | bytes] | None = None,
        *,
        default_branch: str = "main",
        archived: bool = False,
        access: Access = "write",
        merge_methods: Sequence[MergeMethod] = ("merge", "squash", "rebase"),
        required_approvals: int = 0,
        drafts: bool = True,
    ) -> ScriptedRepository:
        """Make a repository with one commit, and return it.

        Args:
            name: Its name, as "owner/name".
            files: The content of each file, by its path. The default is "a.txt" with the line
                "one".
            default_branch: The name of its first branch.
            archived: Whether it is archived, and so read-only.
            access: What the signed-in user may do. With "none", the repository cannot be seen.
            merge_methods: The ways in which a pull request may be merged.
            required_approvals: How many approvals a merge needs, unless `access` is "admin".
            drafts: Whether a pull request can be opened as a draft.
        """
        check_form("name", name, r"\w[\w-]*/(?!\.\.?$)[\w.-]+(?<!\.git)", "acme/api")
        check_type("files", files, Mapping[str, str | bytes] | None)
        check_branch("default_branch", default_branch)
        check_type("archived", archived, bool)
        check_type("access", access, Access)
        check_type("merge_methods", merge_methods, Sequence[MergeMethod])
        check_amount("required_approvals", required_approvals, int)
        check_type("drafts", drafts, bool)
        if name in self:
            raise InvalidInput(f"{name} exists already. Get it with github[{name!r}].")
        bare = Bare(self._active_folder() / "repositories" / f"{name.lower()}.git", default_branch)
        hosted = Hosted(
            name=name,
            url=f"https://{self.host}/{name}",
            bare=bare,
            checks=Checks(bare, self.speed),
            default_branch=default_branch,
            archived=archived,
            access=access,
            merge_methods=merge_methods,
            required_approvals=required_approvals,
            drafts=drafts,
            people={ME: access},
        )
        repo = ScriptedRepository(hosted)
        repo.commit(default_branch, {"a.txt": "one\n"} if files is None else files, "Start")
        self._hosted[name.lower()], self._repositories[name.lower()] = hosted, repo
        return repo

    def rate_limit(
        self,
        times: int = 1,
        *,
        retry_after: int = 1,
        after: int = 0,
        status: Literal[403, 429] = 403,
    ) -> None:
        """Refuse some API calls, as GitHub does when they come too fast.

        Args:
            times: How many calls to refuse.
            retry_after: The seconds that each refusal asks the client to wait.
            after: How many calls to let through first.
            status: The HTTP status of a refusal.
        """
        for name, count in {"times": times, "retry_after": retry_after, "after": after}.items():
            check_amount(name, count, int)
        check_type("status", status, Literal[403, 429])

        def refuse(_: _Handle) -> Response:
            response = Response.error(status, _RATE_LIMITED)
            response.headers["Retry-After"] = str(retry_after)
            return response

        self._faults.add(Rule(lambda *_: True, refuse, times, after))

    def fail(
        self,
        method: str,
        pattern: str,
        status: int = 502,
        *,
        message: str = "Server Error",
        times: int | None = 1,
        done: bool = False,
    ) -> None:
        """Make the API calls that match `method` and `pattern` fail.

        Args:
            method: The HTTP method, such as "POST".
            pattern: A regular expression that is searched for in the call's path.
            status: The HTTP status to answer with.
            message: The error's text.
            times: How many calls fail. With None, all of them do.
            done: Let the call take effect all the same, as if only its answer were lost.
        """
        check_type("status", status, int)
        if not 400 <= status < 600:
            raise InvalidInput(f"status must be an error's, from 400 to 599, not {status}.")
        check_type("message", message, str)
        check_amount("times", 0 if times is None else times, int)
        check_type("done", done, bool)

        def refuse(handle: _Handle) -> Response:
            if done:
                handle()
            return Response.error(status, message)

        self._faults.add(Rule(matching(method, pattern), refuse, times))

    def before(self, method: str, pattern: str, callback: Callable[[], object]) -> None:
        """Call `callback` once, just before the next API call that matches is handled.

        `method` and `pattern` are as for `fail`. If the callback returns False, the call is dropped
        with no answer.
        """
        check_type("callback", callback, Callable)
        rule = Rule(
            matching(method, pattern), lambda handle: None if callback() is False else handle()
        )
        self._callbacks.add(rule)

    def sign_out(self) -> None:
        """Take the token away, so that a `gh` that is started from now on asks for a login."""
        self._active_folder()
        self._cleanup.enter_context(variables.changed(dict.fromkeys(_TOKENS)))

    def __enter__(self) -> Self:
        if self._entered:
            raise InvalidInput("This ScriptedGitHub is active already. Enter it only once.")
        with contextlib.ExitStack() as stack:
            # A socket's path holds about 100 bytes.
            parent = None if len(os.fsencode(tempfile.gettempdir())) < 60 else "/tmp"
            folder = Path(tempfile.mkdtemp(prefix="github-", dir=parent)).resolve()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            self._address = stack.enter_context(serving(self._answer_on_port))
            socket = stack.enter_context(serving(self._answer_gh, folder / "socket"))
            (folder / "gh").mkdir()
            config = f'version: "1"\ntelemetry: disabled\nhttp_unix_socket: {json.dumps(socket)}\n'
            (folder / "gh/config.yml").write_text(config)
            inherited = [name for name in os.environ if name.startswith(("GH_", "GITHUB_"))]
            ours = {
                **dict.fromkeys(inherited),
                **_TOKENS,
                **variables.git_redirection(self.host, f"{self._address}/git"),
                "GH_CONFIG_DIR": str(folder / "gh"),
                "GH_HOST": None if self.host == "github.com" else self.host,
            }
            stack.enter_context(variables.changed(ours))
            self._hosted, self._repositories, self._errors = {}, {}, []
            self._entered, self._cleanup = folder, stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        errors = list(self._errors)
        self._entered = None
        self._cleanup.close()
        if errors:
            raise errors[0]

    def _active_folder(self) -> Path:
        if self._entered is None:
            raise InvalidInput("This ScriptedGitHub is not active. Use it inside its `with` block.")
        return self._entered

    def _guarded(self, handle: _Handle) -> Response | None:
        try:
            return handle()
        # pytest's own failures are no Exception.
        except BaseException as error:
            self._errors.append(error)
            return Response.error(500, f"ScriptedGitHub met {error!r}")

    def _answer_on_port(self, request: Request) -> Response | None:
        if request.target.startswith("/logs/"):
            return serve_log(self._hosted, request.target)
        return self._guarded(lambda: serve_git(self._hosted, request))

    def _answer_gh(self, request: Request) -> Response | None:
        """`gh` sends everything to the socket, whichever host it is meant for."""
        if request.target.startswith("/logs/"):
            return serve_log(self._hosted, request.target)
        address = f"https://{request.headers.get('Host', '').lower()}{request.target}"
        method, target = request.method, address.removeprefix(f"{self._api}/")

        def handle() -> Response:
            if not request.headers.get("Authorization"):
                return Response.error(401, "Requires authentication")
            logs = f"{self._address}/logs"
            return route(self._hosted, method, target, request.body, root=self._api, downloads=logs)

        with_faults = functools.partial(self._faults.apply, method, target, handle)
        response = self._guarded(lambda: self._callbacks.apply(method, target, with_faults))
        if response:
            response.headers["X-Scripted-Speed"] = str(self.speed)
            if method == "GET" and response.status == 200:
                _tag(response, request)
        self.requests.append((method, target, response.status if response else 0))
        return response


def _tag(response: Response, request: Request) -> None:
    """Add the ETag, and make the answer a 304 if the client has it already."""
    tag = response.headers["ETag"] = f'W/"{hashlib.sha256(response.body).hexdigest()}"'
    if request.headers.get("If-None-Match") == tag:
        response.status, response.body = 304, b""
