"""Running git's plumbing commands.

GitPython is not used here: its import takes about as long as the CLI's start, and every run's
first snapshot would wait for it.
"""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from claude_orchestrator.errors import GitError
from claude_orchestrator.jobs.programs import run_program

# No hook or monitor of the repository runs, and no maintenance is left in the background.
# An index stays one file, so that it can be copied.
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=0",
    "core.splitIndex=false",
)
# A caller that runs inside a git hook has these set, and they would send us to its repository.
REDIRECTING_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
)


class Git:
    """git, run in one folder, with the variables that point it at an index or a repository."""

    def __init__(self, folder: Path, **variables: str | Path) -> None:
        self.folder = folder
        self._variables: Mapping[str, str | Path] = variables

    def using(self, **variables: str | Path) -> Git:
        return Git(self.folder, **{**self._variables, **variables})

    def attempt(
        self, *arguments: str | Path, stdin: bytes = b""
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command whose failure is an answer."""
        env = {k: v for k, v in os.environ.items() if k not in REDIRECTING_VARIABLES}
        env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
        env |= {name: str(value) for name, value in self._variables.items()}
        argv = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]
        try:
            return run_program(argv, cwd=self.folder, env=env, stdin=stdin)
        except OSError as error:
            raise GitError(
                f"git could not be run in {self.folder}: {error}. Check that git is installed and "
                "that the folder exists."
            ) from error

    def run(self, *arguments: str | Path, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> bytes:
        done = self.attempt(*arguments, stdin=stdin)
        if done.returncode not in ok:
            reason = done.stderr.decode(errors="replace").strip()[-2000:]
            raise GitError(
                f"`git {arguments[0]}` failed in {self.folder}: {reason}",
                code="DISK_FULL" if "No space left" in reason else None,
            )
        return done.stdout

    def text(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin)).removesuffix("\n")

    def fields(
        self, *arguments: str | Path, stdin: bytes = b"", ok: tuple[int, ...] = (0,)
    ) -> list[str]:
        """The output of a command that was given `-z`."""
        return os.fsdecode(self.run(*arguments, stdin=stdin, ok=ok)).split("\0")[:-1]

    def commit_of(self, ref: str) -> str | None:
        """The commit that `ref` names, if there is one."""
        if "\0" in ref:
            return None
        done = self.attempt("rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        return done.stdout.decode().strip() if done.returncode == 0 else None


def nul_joined(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def find_root(folder: Path) -> Path | None:
    """The top of the checkout that holds `folder`, or None outside git."""
    for candidate in (folder, *folder.parents):
        dot_git = candidate / ".git"
        if os.path.isfile(dot_git) or os.path.exists(dot_git / "HEAD"):
            return candidate
    return None
