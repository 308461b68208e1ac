"""The programs that `ScriptedCloud` puts in the places of `claude` and `gh`, and their state.

They print what the CLI's documentation and public copies of its output show. This file is also
run as a script, so it imports only the standard library.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import time
import tty
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import parse_qsl

State = dict[str, Any]

_ENTER_SCREEN = "\x1b7\x1b[r\x1b8\x1b[?25l\x1b[?2004h\x1b[>1u\x1b[>4;2m"
_LEAVE_SCREEN = "\x1b[?2004l\x1b[>4m\x1b[<u\x1b(B\x0f\x1b7\x1b[r\x1b8\x1b[?25h"


@contextlib.contextmanager
def changing(folder: Path) -> Iterator[State]:
    """Lock and yield the state that the test and the programs share, and then save it."""
    with open(folder / "state.lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        state = snapshot(folder)
        yield state
        # A deadline or a cancel may kill a program at any point.
        (folder / "state.draft").write_text(json.dumps(state))
        (folder / "state.draft").replace(folder / "state.json")


def snapshot(folder: Path) -> State:
    state: State = json.loads((folder / "state.json").read_bytes())
    return state


def git(folder: Path, *arguments: str, check: bool = True) -> str:
    identity = ("-c", "user.name=Claude", "-c", "user.email=noreply@example.com")
    env = {name: value for name, value in os.environ.items() if name != "GIT_DIR"}
    done = subprocess.run(
        ["git", *identity, *arguments],
        cwd=folder,
        env=env,
        input="",
        capture_output=True,
        text=True,
        check=check,
    )
    return done.stdout.strip()


def remote_path(folder: Path, repo: str) -> Path:
    return folder / "github" / f"{repo}.git"


def push(folder: Path, state: State, session: State, branch: str | None = None) -> str:
    """Add a commit to the session's branch."""
    branch = branch or session["branch"] or f"claude/work-{session['session_id'][-8:]}"
    session["branch"] = branch
    if state["github"]:
        _on_github(state, "push", session)
        return branch
    remote = remote_path(folder, session["repo"])
    starts = (f"refs/heads/{branch}", f"refs/heads/{session['base_branch']}", "HEAD")
    tips = (git(remote, "rev-parse", "-q", "--verify", start, check=False) for start in starts)
    parent = next(filter(None, tips))
    commit = git(remote, "commit-tree", "-p", parent, "-m", "Do the work", f"{parent}^{{tree}}")
    git(remote, "update-ref", f"refs/heads/{branch}", commit)
    return branch


def open_pull_request(folder: Path, state: State, session: State) -> str:
    if not session["branch"]:
        push(folder, state, session)
    if state["github"] and not session["pr_url"]:
        session["pr_url"] = _on_github(state, "open", session)
    number = 1 + sum(bool(other["pr_url"]) for other in state["sessions"].values())
    session["pr_url"] = session["pr_url"] or f"https://github.com/{session['repo']}/pull/{number}"
    return str(session["pr_url"])


def _has_repository(folder: Path, state: State, repo: str) -> bool:
    if state["github"]:
        return bool(_on_github(state, "exists", {"repo": repo}))
    return remote_path(folder, repo).exists()


def _on_github(state: State, action: str, session: State) -> Any:
    # Imported late, since every start of the CLI passes through this script.
    from http.client import HTTPConnection

    with contextlib.closing(HTTPConnection(state["github"].removeprefix("http://"))) as connection:
        connection.request("POST", f"/{action}", json.dumps(session))
        answer = connection.getresponse()
        if answer.status != 200:
            raise RuntimeError(f"The session failed on ScriptedGitHub: {answer.read().decode()}")
        return json.load(answer)


def main(folder: Path, program: str, arguments: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    flags = dict(word.partition("=")[::2] for word in arguments)
    state = snapshot(folder)
    if program == "gh":
        _gh(state, arguments, flags)
    elif "--teleport" in flags:
        _teleport(state, flags["--teleport"], Path(flags.get("--debug-file", os.devnull)))
    elif "--cloud" in flags and "-p" in flags:
        _send(folder, flags["--cloud"])
    elif "--cloud" in flags:
        _create(folder, state, flags["--cloud"], flags.get("--environment"))
    elif arguments[-1:] == ["/usage"] and state["usage"]:
        print(json.dumps({"type": "assistant", "usage_report": {"rate_limits": state["usage"]}}))
        print(json.dumps({"type": "result", "local_command": "usage", "num_turns": 0}))
    else:
        os.execv(state["claude"], [state["claude"], *arguments])


def _create(folder: Path, state: State, description: str, environment: str | None) -> None:
    if not os.isatty(1):
        sys.exit("Error: --cloud requires an interactive terminal.")
    _show(_ENTER_SCREEN)
    if state["asks_trust"] and os.getcwd() not in state["trusted"]:
        _ask_trust(folder, old=state["wording"] == "old")
    while snapshot(folder)["paused"]:
        time.sleep(0.02)
    if state["failures"].get("create"):
        _show(_placed(f"Error: {state['failures']['create']}") + _LEAVE_SCREEN)
        sys.exit(1)
    session = _new_session(folder, state, description, environment)
    branch, session_id = session["base_branch"], session["session_id"]
    if session["repo"] and not git(Path(), "ls-remote", "--heads", "origin", branch, check=False):
        _show(_placed(f"Branch {branch} is not on GitHub"))
    title = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", description).split()[:8])[:60]
    lines = [f"Created cloud session: {title}", f"Session ID: {session_id}"]
    lines = [f"Created remote session: {title}"] if state["wording"] == "old" else lines
    lines.append(f"View: https://claude.ai/code/{session_id}?from=cli&m=0")
    lines.append(f"Resume with: claude --teleport {session_id}")
    _show("".join(f"{line}\r\n" for line in lines) + _LEAVE_SCREEN)
    while state["stays_open"]:
        _show("\r\x1b[2KSetting up the container")
        time.sleep(0.05)


def _new_session(folder: Path, state: State, description: str, environment: str | None) -> State:
    repo = _origin()
    session: State = {
        "session_id": f"session_01{os.urandom(11).hex()}",
        "description": description,
        "repo": repo if repo and _has_repository(folder, state, repo) else None,
        "base_branch": git(Path(), "branch", "--show-current", check=False),
        "environment": environment,
        "messages": [],
        "branch": None,
        "pr_url": None,
        "archived": False,
    }
    with changing(folder) as state:
        state["sessions"][session["session_id"]] = session
        if state["finishes"] and session["repo"]:
            open_pull_request(folder, state, session)
    return session


def _ask_trust(folder: Path, *, old: bool) -> None:
    question = "Quick safety check: Is this a project you created or one you trust?"
    rows, chosen = ["No, exit", "Yes, I trust this folder"], 0
    if old:
        question, rows = (
            "Do you trust the files in this folder?",
            ["1. Yes, proceed", "2. No, exit"],
        )
    tty.setraw(0)
    while True:
        menu = [("\u276f " if row == rows[chosen] else "  ") + row for row in rows]
        _show("\x1b[2J\x1b[H" + "".join(map(_placed, [question, *menu, "Enter to confirm"])))
        key = os.read(0, 16)
        if key in (b"\r", b""):
            break
        chosen = {b"\x1b[A": 0, b"\x1b[B": 1}.get(key, chosen)
    if not (key and "Yes" in rows[chosen]):
        sys.exit(1)
    with changing(folder) as state:
        state["trusted"].append(os.getcwd())
    _show("\x1b[2J\x1b[H")


def _send(folder: Path, session_id: str) -> None:
    message = sys.stdin.buffer.read().decode()
    with changing(folder) as state:
        session, error = _find(state, session_id, "send")
        if session and session["archived"]:
            error = f"cloud session {session_id} is archived and cannot accept new messages"
        if session and not error:
            session["messages"].append(message)
    if error:
        print(json.dumps({"ok": False, "session_id": session_id, "error": error}))
        sys.exit(f"Error: failed to send message to cloud session {session_id}: {error}")
    url = f"https://claude.ai/code/{session_id}"
    print(json.dumps({"ok": True, "session_id": session_id, "url": url}))


def _teleport(state: State, session_id: str, debug_file: Path) -> None:
    def log(line: str) -> None:
        with open(debug_file, "a", encoding="utf-8") as file:
            print(line, file=file)

    def fail(reason: str) -> NoReturn:
        log(f"[ERROR] Teleport failed: {reason}")
        sys.exit(1)

    session, error = _find(state, session_id, "teleport")
    if session is None or error:
        fail(str(error))
    if (session["repo"] or "").lower() != (_origin() or "").lower():
        fail(f"You must run claude --teleport {session_id} from a checkout of {session['repo']}.")
    if git(Path(), "status", "--porcelain"):
        fail("Git working directory is not clean.")
    if session["branch"]:
        log(f"[DEBUG] Switching to branch '{session['branch']}'...")
        git(Path(), "fetch", "origin")
        git(Path(), "checkout", session["branch"], "--")
        log(f"[DEBUG] Branch after checkout: '{git(Path(), 'branch', '--show-current')}'")
    if session["pr_url"] and state["announces_pull_requests"]:
        print(f"Opened PR #{session['pr_url'].rpartition('/')[2]} {session['pr_url']}")


def _gh(state: State, arguments: list[str], flags: dict[str, str]) -> None:
    is_read = arguments[:1] == ["api"] and flags.get("--method", "GET") == "GET"
    route = re.fullmatch(r"repos/([^/]+/[^/]+)/pulls\?(.*)", arguments[-1]) if is_read else None
    if not route and arguments[:2] != ["pr", "list"]:
        sys.exit(
            "ScriptedCloud's gh knows only `pr list --repo=R --head=B` and "
            "`api repos/R/pulls?head=OWNER:B`. For more, pass github=ScriptedGitHub()."
        )
    if state["failures"].get("gh"):
        sys.exit(state["failures"]["gh"])
    if route is None:
        repo = flags.get("--repo", "").removeprefix("github.com/")
        pulls = _pull_requests(state, repo, flags.get("--head"))
        print(json.dumps([{"number": pull["number"], "url": pull["html_url"]} for pull in pulls]))
        return
    if "--include" in flags:
        _show("HTTP/2.0 200 OK\nContent-Type: application/json; charset=utf-8\r\n\r\n")
    branch = dict(parse_qsl(route[2])).get("head", "").partition(":")[2]
    _show(json.dumps(_pull_requests(state, route[1], branch)[::-1]))


def _pull_requests(state: State, repo: str, branch: str | None) -> list[State]:
    return [
        {
            "number": int(session["pr_url"].rpartition("/")[2]),
            "html_url": session["pr_url"],
            "state": "open",
            "head": {"ref": branch, "repo": {"full_name": session["repo"]}},
        }
        for session in state["sessions"].values()
        if session["pr_url"]
        and (session["repo"].lower(), session["branch"]) == (repo.lower(), branch)
    ]


def _find(state: State, session_id: str, call: str) -> tuple[State | None, str | None]:
    session = state["sessions"].get(f"session_{session_id.partition('_')[2]}")
    missing = None if session else f"Session not found: {session_id}"
    return session, state["failures"].get(call) or missing


def _origin() -> str | None:
    address = git(Path(), "config", "--get", "remote.origin.url", check=False)
    found = re.search(r"github\.com[:/](.+?)(\.git)?/?$", address)
    return found[1] if found else None


def _placed(line: str) -> str:
    """Draw a line as the CLI does: move to each word's column, and print no spaces."""
    words = re.finditer(r"\S+", line)
    return "".join(f"\x1b[{word.start() + 1}G{word[0]}" for word in words) + "\r\n"


def _show(text: str) -> None:
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
