"""Running git under the job's deadline, with no hook. Only a snapshot does without GitPython."""

from __future__ import annotations

import functools
import io
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Self

from claude_orchestrator.errors import GitError
from claude_orchestrator.jobs.programs import Process, run_program, run_started

_SETTINGS = (
    # No hook or monitor of the repository runs, and no maintenance is left in the background.
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=0",
    # An index stays one file, so that it can be copied, and it hides no later edit.
    "core.splitIndex=false",
    "core.ignoreStat=false",
    # Work is never refused for its line ends.
    "core.safecrlf=false",
    "submodule.recurse=false",
    # A batch's tasks take this lock at the same time.
    "core.packedRefsTimeout=20000",
)
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
}
# A caller that runs inside a git hook has these set, and they would send us to its repository.
REDIRECTING_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_QUARANTINE_PATH",
    "GIT_PREFIX",
)
# These others change what our arguments mean, or what git prints.
_WITHHELD = {
    *REDIRECTING_VARIABLES,
    *(f"GIT_{kind}_PATHSPECS" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE")),
    *("GIT_ATTR_SOURCE", "GIT_CONFIG", "GIT_DIFF_OPTS", "GIT_NAMESPACE"),
}
_FIRST_WITH_HOOKS_IN_CONFIG = (2, 54)


class Git:
    """git in one folder, with further settings and the variables that point it at an index."""

    def __init__(self, folder: Path, *settings: str, **variables: str | Path) -> None:
        self.folder = folder
        self._settings = settings
        self._variables: Mapping[str, str | Path] = variables

    def using(self, *settings: str, **variables: str | Path) -> Self:
        variables = {**self._variables, **variables}
        return type(self)(self.folder, *self._settings, *settings, **variables)

    def inside(self, folder: Path) -> Self:
        return type(self)(folder, *self._settings, **self._variables)

    def attempt(
        self, *arguments: str | Path, stdin: bytes = b""
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a command whose failure is an answer."""
        settings = [word for setting in (*_SETTINGS, *self._settings) for word in ("-c", setting)]
        variables = _VARIABLES | {name: str(value) for name, value in self._variables.items()}
        try:
            return self._execute([*settings, *map(str, arguments)], variables, stdin)
        except OSError as error:
            raise GitError(
                f"git could not be run in {self.folder}: {error}. Install it or add it to PATH, "
                "and check that the folder exists."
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

    def text(self, *arguments: str | Path, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin, ok=ok)).removesuffix("\n")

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

    def contents(self, blobs: Sequence[str]) -> Iterator[bytes | None]:
        """The bytes of each blob, or None for one that git cannot give."""
        done = self.attempt("cat-file", "--batch=%(objectsize)", stdin=as_lines(blobs))
        said = io.BytesIO(done.stdout)
        for _ in blobs:
            size = said.readline().strip()
            content = said.read(int(size)) if size.isdigit() else None
            yield content if content is not None and said.read(1) else None

    def _execute(
        self, arguments: list[str], variables: dict[str, str], stdin: bytes
    ) -> subprocess.CompletedProcess[bytes]:
        if _version() >= _FIRST_WITH_HOOKS_IN_CONFIG:
            listing = ["config", "-z", "--name-only", "--get-regexp", r"^hook\..*\.event$"]
            keys = os.fsdecode(self._through_gitpython(listing, variables, b"").stdout).split("\0")
            # Unlike -c, this takes a name that holds "=".
            off = [f"--config-env={key.removesuffix('event')}enabled=NO_HOOK" for key in keys[:-1]]
            arguments, variables = [*off, *arguments], {**variables, "NO_HOOK": "false"}
        return self._through_gitpython(arguments, variables, stdin)

    def _through_gitpython(
        self, arguments: list[str], variables: dict[str, str], stdin: bytes
    ) -> subprocess.CompletedProcess[bytes]:
        # GitPython can add variables but withhold none, and stays where it is if a folder is gone.
        unset = [word for name in _WITHHELD & os.environ.keys() for word in ("-u", name)]
        again = [f"{name}={variables[name]}" for name in _WITHHELD & variables.keys()]
        argv = [*(["env", *unset, *again] if unset else []), "git", "-C", str(self.folder)]
        gitpython = _gitpython()

        def start(source: int) -> Process:
            try:
                wrapper = gitpython.Git("/").execute(
                    [*argv, *arguments], istream=source, as_process=True, env=variables
                )
            except gitpython.GitCommandNotFound as error:
                raise FileNotFoundError("it is not on PATH") from error
            # The wrapper would end git alone, and leave its filters running.
            process: Process = wrapper.proc
            wrapper.proc = None
            return process

        return run_started(start, stdin)


class SnapshotGit(Git):
    """For the commands that read a checkout's state, none of which has a hook.

    Importing GitPython takes a third as long as the CLI's start, and every run would wait for it.
    """

    def _execute(
        self, arguments: list[str], variables: dict[str, str], stdin: bytes
    ) -> subprocess.CompletedProcess[bytes]:
        env = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
        return run_program(["git", *arguments], cwd=self.folder, env=env | variables, stdin=stdin)


def nul_joined(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def as_lines(texts: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{text}\n" for text in texts))


def quoted(text: str) -> str:
    """As a config file and `git fast-import` take it."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def find_root(folder: Path) -> Path | None:
    """The top of the checkout that holds `folder`, or None outside git."""
    for candidate in (folder, *folder.parents):
        dot_git = candidate / ".git"
        if os.path.isfile(dot_git) or os.path.exists(dot_git / "HEAD"):
            return candidate
    return None


def workspace_root(folder: Path) -> Path:
    """The top of the checkout that holds `folder`, or outside git the folder itself."""
    return find_root(folder) or folder


def recorded_root(folder: Path, track: bool | Sequence[str]) -> Path | None:
    """The folder whose changes are recorded. Outside git there is one only with `track`."""
    return workspace_root(folder) if track else find_root(folder)


def git_directories(root: Path) -> tuple[Path, Path]:
    """The repository's, and this checkout's own. They differ only in a linked worktree."""
    places = Git(root).text("rev-parse", "--git-common-dir", "--git-dir").split("\n")
    common, private = ((root / place).resolve() for place in places)
    return common, private


def main_checkout(root: Path) -> Path:
    """For a linked worktree, the checkout or bare repository that it belongs to. Else `root`."""
    common, private = git_directories(root)
    return root if common == private else common.parent if common.name == ".git" else common


def is_bare(root: Path) -> bool:
    """Whether `root` has a `.git` that leads to a repository, and yet is no checkout."""
    return Git(root).attempt("rev-parse", "--is-bare-repository").stdout == b"true\n"


def _gitpython() -> ModuleType:
    try:
        import git
    except ImportError as error:  # It looks for git as it loads.
        raise FileNotFoundError(str(error).strip().splitlines()[0].rstrip(".")) from None
    return git


@functools.cache
def _version() -> tuple[int, ...]:
    gitpython = _gitpython()
    try:
        return tuple(gitpython.Git("/").version_info)
    except gitpython.GitError as error:
        raise FileNotFoundError("it is not on PATH") from error
