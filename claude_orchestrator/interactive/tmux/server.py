"""A tmux server and its panes. Panes are addressed by id, since tmux matches names by prefix."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from claude_orchestrator.checking import StrPath, check_type
from claude_orchestrator.errors import InvalidInput, TmuxError
from claude_orchestrator.jobs.programs import run_program
from claude_orchestrator.jobs.spawn import JOB_MARKER
from claude_orchestrator.jobs.store import storing

_COMMAND_SECONDS = 30
_NO_SERVER = re.compile(r"no server running|No such file or directory|server exited|no current")
_NEW_NAME = re.compile(r"\w[\w @+-]{0,99}")
_FORMAT = (
    "#{pane_id}|#{pid}|#{pane_pid}|#{pane_dead}|#{pane_dead_status}|#{pane_dead_signal}|"
    "#{window_active}#{pane_active}|#{session_id}|#{session_name}"
)
# Holds a new pane open until its options are set and its real program can start.
_PLACEHOLDER = ("/bin/sh", "-c", "read _")


class PaneFacts(NamedTuple):
    """`exit_code` is minus the signal's number if one ended the pane's program."""

    id: str
    server_pid: int
    pid: int
    dead: bool
    exit_code: int | None
    active: bool
    session_id: str
    session_name: str


class Tmux:
    """The server at this socket; for None, the one that plain `tmux` would use."""

    def __init__(self, socket: StrPath | None = None) -> None:
        check_type("socket", socket, StrPath | None)
        if socket is not None and not (os.fspath(socket) and os.fspath(socket).isprintable()):
            raise InvalidInput(f"{socket!r:.80} is not a socket's path. Correct it, or pass None.")
        self.socket = os.path.abspath(os.path.expanduser(socket)) if socket else None

    def run(self, *arguments: str, stdin: bytes = b"") -> str:
        program = shutil.which("tmux")
        if program is None:
            raise TmuxError(
                "tmux was not found on PATH. Install tmux 3.2 or later.", code="TMUX_NOT_FOUND"
            )
        argv = [program, "-u", *(["-S", str(self.socket)] if self.socket else []), *arguments]
        env = {name: value for name, value in os.environ.items() if name != JOB_MARKER}
        try:
            done = run_program(argv, env=env, stdin=stdin, timeout=_COMMAND_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise TmuxError(f"tmux could not be run: {error}. Check its server.") from error
        # tmux exits with 0 when it cannot create its socket.
        if done.returncode or done.stderr.startswith(b"error creating"):
            said = done.stderr.decode(errors="replace").strip()
            raise TmuxError(f"`tmux {arguments[0]}` failed: {said}. Check its server.", said=said)
        return done.stdout.decode(errors="replace")

    def panes(self) -> list[PaneFacts]:
        """Every pane; none if no server runs."""
        try:
            return list(map(_facts, self.run("list-panes", "-a", "-F", _FORMAT).split("\n")[:-1]))
        except TmuxError as error:
            if _NO_SERVER.search(error.details.get("said", "")):
                return []
            raise

    def reap(self) -> None:
        """Have the server note every exit so far, which it does whenever a child of its own ends.

        With utempter, it misses the signal of a program that exits just as its terminal closes.
        """
        with contextlib.suppress(TmuxError):
            # It may miss this one too, so it is not waited for.
            self.run("run-shell", "-b", "true")

    def new_session(self, name: str, rows: int, columns: int) -> Pane:
        """An empty pane in a new session, and a server if there is none."""
        if not _NEW_NAME.fullmatch(name):
            raise InvalidInput(
                f"{name!r:.80} cannot name a tmux session. Use letters, digits, '_' and '-'."
            )
        command = ("new-session", "-s", name, "-x", str(columns), "-y", str(rows))
        # The user's config may end what has no client. A server in use keeps its own setting.
        staying = [";", "set-option", "-t", f"={name}:", "destroy-unattached", "off"]
        of_server = [";", "set-option", "-s", "exit-unattached", "off"]
        try:
            return self._new_pane(command, staying if self.panes() else staying + of_server)
        except TmuxError as error:
            # A server whose last session has just closed still takes a client, and then exits.
            if "server exited" not in error.details.get("said", ""):
                raise
            return self._new_pane(command, staying + of_server)

    def new_window(self, session_id: str) -> Pane:
        return self._new_pane(("new-window", "-t", f"{session_id}:"))

    def _new_pane(self, command: Sequence[str], then: Sequence[str] = ()) -> Pane:
        wanted = "#{pane_id} #{pid} #{socket_path}"
        said = self.run(*command, "-d", "-P", "-F", wanted, *_PLACEHOLDER, *then)
        pane_id, server_pid, socket = said.removesuffix("\n").split(" ", 2)
        return Pane(Tmux(self.socket or socket), pane_id, int(server_pid))


class Pane:
    """One pane. A new server numbers its panes afresh, so the server's pid is part of its name."""

    def __init__(self, tmux: Tmux, pane_id: str, server_pid: int) -> None:
        self.tmux = tmux
        self.id = pane_id
        self.server_pid = server_pid

    @classmethod
    def at(cls, address: Any) -> Self:
        socket, pane_id, server_pid = address
        return cls(Tmux(socket), pane_id, server_pid)

    @property
    def address(self) -> list[str | int | None]:
        """JSON data by which another process finds the pane, with `at`."""
        return [self.tmux.socket, self.id, self.server_pid]

    def facts(self) -> PaneFacts | None:
        """None once the pane is gone."""
        named = (self.id, self.server_pid)
        return next((p for p in self.tmux.panes() if (p.id, p.server_pid) == named), None)

    def write(self, data: bytes) -> None:
        """Unlike send-keys, this passes by copy mode, and never reaches synchronized panes."""
        name = f"claude-orchestrator-{os.urandom(6).hex()}"
        paste = ("paste-buffer", self._paste_flags, "-b", name, "-t", self.id)
        if data:
            self.tmux.run("load-buffer", "-b", name, "-", ";", *paste, stdin=data)

    def screen(self, history: int = 0) -> str:
        lines = self._run("capture-pane", "-p", "-S", str(-history)).split("\n")
        return "\n".join(line.rstrip() for line in lines).rstrip("\n")

    def start(self, command: Sequence[str]) -> None:
        """Replace whatever the pane runs."""
        self._run("respawn-pane", "-k", *command)

    def copy_output(self, path: Path) -> None:
        # tmux expands formats and times in the command before the shell sees it.
        quoted = shlex.quote(str(path)).replace("#", "##").replace("%", "%%")
        self._run("pipe-pane", "-O", f"exec cat > {quoted}")

    def keep_after_exit(self) -> None:
        self._run("set-option", "-p", "remain-on-exit", "on")

    @contextlib.contextmanager
    def staying(self) -> Iterator[None]:
        """If the pane's program ends during the block, the pane stays."""
        earlier = self._run("show-options", "-pqv", "remain-on-exit").strip()
        self.keep_after_exit()
        try:
            yield
        finally:
            if (facts := self.facts()) and not facts.dead:
                self._run(
                    "set-option", "-p" if earlier else "-pu", "remain-on-exit", *earlier.split()
                )

    def final_screen(self) -> str:
        """The screen of a dead pane, whose top line tmux has pushed out with its own notice."""
        return self.screen(history=1)

    def close(self) -> None:
        with contextlib.suppress(TmuxError):
            if self.facts():
                self._run("kill-pane")

    def _run(self, command: str, *arguments: str) -> str:
        return self.tmux.run(command, "-t", self.id, *arguments)

    @functools.cached_property
    def _paste_flags(self) -> str:
        """A tmux that has -S spells out control characters unless it is given."""
        usage = self.tmux.run("list-commands", "paste-buffer")
        return "-drS" if re.search(r"\[-\w*S\w*\]", usage) else "-dr"


def pane_command(scratch: Path, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> list[str]:
    """A command that becomes `argv` with this environment, and shows neither on its own line."""
    orders = scratch / "launch.json"
    with storing(orders):
        orders.write_text(json.dumps([list(argv), cwd, dict(env)]))
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py")), str(orders)]


def _facts(line: str) -> PaneFacts:
    pane_id, server, pid, dead, status, signal, active, session_id, name = line.split("|", 8)
    code = int(status) if status else -int(signal) if signal.isdigit() else None
    return PaneFacts(
        pane_id, int(server), int(pid), dead == "1", code, active == "11", session_id, name
    )
