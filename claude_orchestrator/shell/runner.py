"""`ShellRunner`: commands through `bash -c`, within limits that are set once."""

from __future__ import annotations

import functools
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from claude_orchestrator import loops
from claude_orchestrator.checking import (
    StrPath,
    check_command,
    check_positive,
    check_type,
    check_variables,
    existing_folder,
)
from claude_orchestrator.errors import CliUnavailable, InvalidInput
from claude_orchestrator.jobs.bash import check_syntax, find_bash, probe_bash, without_startup_code
from claude_orchestrator.jobs.bubblewrap import SandboxSpec, check_available
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.launch import launch
from claude_orchestrator.jobs.state import Private
from claude_orchestrator.sandbox import Sandbox
from claude_orchestrator.shell.guard import AllowList
from claude_orchestrator.shell.job import ShellJob, ShellResult
from claude_orchestrator.shell.spec import ShellSpec, ShellState
from claude_orchestrator.tokens import secret_names
from claude_orchestrator.workspace.sandboxing import sandbox_in, with_git

Stream = Literal["stdout", "stderr"]
OnOutput = Callable[[Stream, str], object]

MAX_OUTPUT_BYTES = 50_000_000


class ShellRunner:
    """Runs bash commands with a time limit, and optionally an allow-list or a sandbox.

    Set the limits once, and call `run` or `start` for each command. Threads may share a runner.

    Args:
        allowed: The first words of the commands that may run, such as "ls" or "git status". None
            allows anything. The list guards against mistakes, but an allowed program can still do
            whatever it does, so add `sandbox` for commands that you do not trust.
        cwd: The folder that commands run in. The default is the current one.
        max_timeout: The most seconds that any command may take. None sets no limit.
        max_output_bytes: How much to keep of stdout, and of stderr. Of longer output, the start and
            the end are kept.
        env: Environment variables to add to your own. A value of None removes that variable.
        sandbox: A `Sandbox`, as for runs. True is a weaker one, which only takes away the network
            and the right to write outside `cwd`. Both need Linux and bubblewrap.

    Raises:
        SandboxUnavailable: `sandbox` is set, and this machine cannot provide one.
    """

    def __init__(
        self,
        allowed: Sequence[str] | None,
        *,
        cwd: StrPath | None = None,
        max_timeout: float | None = 300,
        max_output_bytes: int = 1_000_000,
        env: Mapping[str, str | None] | None = None,
        sandbox: bool | Sandbox = False,
    ) -> None:
        check_type("allowed", allowed, Sequence[str] | None)
        check_positive("max_timeout", max_timeout)
        check_type("max_output_bytes", max_output_bytes, int)
        check_type("sandbox", sandbox, bool | Sandbox)
        check_variables(env)
        if not 0 < max_output_bytes <= MAX_OUTPUT_BYTES:
            raise InvalidInput(
                f"max_output_bytes must be from 1 to {MAX_OUTPUT_BYTES:,}, not {max_output_bytes}. "
                "To see all of a longer output, use `on_output`."
            )
        self._allow_list = None if allowed is None else AllowList(allowed)
        self._cwd = existing_folder("cwd", cwd)
        self._max_timeout = max_timeout
        self._max_output_bytes = max_output_bytes
        self._env = dict(env or {})
        self._bash = find_bash()
        self._sandbox = self._confinement(sandbox)

    def check(self, command: str) -> None:
        """Check that `run` would accept a command, without running it.

        Raises:
            InvalidInput: The command is blank, too long or not valid bash.
            CommandNotAllowed: The allow-list does not cover all of it.
        """
        self._checked(command, str(self._cwd))

    def run(
        self,
        command: str,
        *,
        timeout: float | None = None,
        check: bool = False,
        cwd: StrPath | None = None,
        on_output: OnOutput | None = None,
    ) -> ShellResult:
        """Run a command, wait until it has ended, and return its output and exit code.

        Ctrl-C stops the command.

        Args:
            command: A line or a script for bash. It gets no standard input.
            timeout: The seconds after which it is stopped. It is cut down to `max_timeout`.
            check: Raise an error if the exit code is not 0.
            cwd: Another folder for this command, relative to the runner's.
            on_output: A function that is called in another thread with "stdout" or "stderr" and
                each piece of text. An `async def` runs on this thread's event loop.

        Raises:
            CommandNotAllowed: The allow-list does not cover all of the command. None of it was run.
            CommandFailed: `check` is set, and the exit code is not 0.
            DeadlineExceeded: The time ran out. The error's `result` holds the output until then.
        """
        check_type("check", check, bool)
        loops.check_may_block(loops.loop_for([on_output]))
        with self.start(command, timeout=timeout, cwd=cwd, on_output=on_output) as job:
            return job.wait(check=check)

    def start(
        self,
        command: str,
        *,
        timeout: float | None = None,
        cwd: StrPath | None = None,
        on_output: OnOutput | None = None,
        detach: bool = False,
    ) -> ShellJob:
        """Start a command, and return its handle without waiting.

        The arguments mean what they do for `run`. With `detach=True` the command goes on after this
        process has ended, and cannot have `on_output`.

        Raises:
            CommandNotAllowed: The allow-list does not cover all of the command. None of it was run.
        """
        check_positive("timeout", timeout)
        check_type("on_output", on_output, Callable | None)
        check_type("detach", detach, bool)
        loop = loops.loop_for([on_output])
        if detach and on_output:
            raise InvalidInput("A detached command cannot call on_output. Use the job's peek().")
        folder = self._folder(cwd)
        line = self._checked(command, folder)
        limit = min(filter(None, (timeout, self._max_timeout)), default=None)
        argv, env = bash_argv(self._bash, line), self._environment()
        if sandbox := self._sandbox:
            withheld = [] if sandbox.has_sockets else secret_names(env)
            sandbox = sandbox.refreshed().replace(withheld=withheld)
            argv, env = [*sandbox.prefix(folder, os.environ), *argv], sandbox.environment(env)

        def deliver(pieces: list[tuple[Stream, str]]) -> None:
            assert on_output is not None
            for stream, text in pieces:
                loops.called(loop, on_output, stream, text)

        spec = ShellSpec(
            command=command,
            timeout=limit,
            at_max_timeout=limit == self._max_timeout,
            max_output_bytes=self._max_output_bytes,
            live=on_output is not None,
            sandbox=sandbox,
        )
        return ShellJob(
            launch(
                ShellState.first("shell", command, folder),
                spec,
                Private(env={}),
                Deadline(limit),
                detach=detach,
                first=(argv, folder, env),
                handlers={"on_output": deliver},
                loop=loop,
            )
        )

    def _checked(self, command: str, folder: str) -> str:
        """Return the line that bash is to run for the command."""
        check_command("command", command)
        check_syntax("command", command, self._bash)
        if not self._allow_list:
            return command
        version = _major_version(self._bash)
        return self._allow_list.line_to_run(command, folder, self._environment(), version)

    def _confinement(self, sandbox: bool | Sandbox) -> SandboxSpec | None:
        """It is worked out once, before any command can have pointed git or a link elsewhere."""
        if not sandbox:
            return None
        if self._cwd == Path("/"):
            raise InvalidInput("With cwd '/', the sandbox protects nothing. Name a project folder.")
        check_available(os.environ, socat=False, has_sockets=sandbox is True)
        if sandbox is True:
            return SandboxSpec(writable=[str(self._cwd)], has_sockets=True)
        return with_git(sandbox_in(sandbox, self._cwd, self._environment()), self._cwd)

    def _folder(self, cwd: StrPath | None) -> str:
        check_type("cwd", cwd, StrPath | None)
        typed = os.fspath(cwd or ".")
        return str(existing_folder("cwd", typed if typed[0] == "~" else Path(self._cwd, typed)))

    def _environment(self) -> dict[str, str]:
        inherited = without_startup_code(os.environ) if self._allow_list else os.environ
        merged = {**inherited, **self._env}
        return {name: value for name, value in merged.items() if value is not None}


@functools.cache
def _major_version(bash: str) -> int:
    argv = [bash, "--norc", "-c", "echo $BASH_VERSINFO"]
    try:
        return int(probe_bash(argv).stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise CliUnavailable(
            f"{bash} did not tell its version. Check the installation.", code="CLI_SPAWN_FAILED"
        ) from error


def bash_argv(bash: str, command: str) -> list[str]:
    # stdin is /dev/null, since programs such as rg would search an empty pipe and not the folder.
    return [bash, "--norc", "-c", f"exec </dev/null; {command}"]
