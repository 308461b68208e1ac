"""Running a command in a sandbox of bubblewrap's."""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from claude_orchestrator.checking import is_below
from claude_orchestrator.errors import SandboxUnavailable
from claude_orchestrator.jobs import landlock
from claude_orchestrator.jobs.programs import probe
from claude_orchestrator.records import Record
from claude_orchestrator.text import one_line

_PROBE_SECONDS = 10
# From seccomp.h and socket.h.
_ALLOW, _REFUSE, _MASKED_EQUAL, _UNIX_SOCKET = 0x7FFF0000, 0x50000 | errno.EPERM, 7, 1
# bubblewrap reads a filter only from a descriptor.
_WITH_FILTER = 'printf "$0" | "$@" 9<&0 </dev/null'
# Read now, since a command may be able to change or hide this package.
_LANDLOCK = Path(landlock.__file__).read_text()


class SandboxSpec(Record):
    """A sandbox in one workspace. Every path is absolute.

    Attributes:
        often_replaced: Hidden files on which a mount would fail now and then, as it is made.
        read_only: What stays so, although it lies in a writable folder.
        absent: Files that are renamed if a command makes them. No mount can guard a missing file.
        of_tools: What other tools run code by. Each is read-only or absent, as a command finds it.
        programs: Where on PATH a command could put a program that the CLI would run outside.
        withheld: The names of the variables that commands do not get.
        has_sockets: Whether commands may use Unix sockets, by which services outside are reached.
    """

    writable: Sequence[str]
    hidden: Sequence[str] = ()
    domains: Sequence[str] = ()
    often_replaced: Sequence[str] = ()
    read_only: Sequence[str] = ()
    absent: Sequence[str] = ()
    of_tools: Sequence[str] = ()
    programs: Sequence[str] = ()
    withheld: Sequence[str] = ()
    has_sockets: bool = False

    def prefix(self, cwd: str, env: Mapping[str, str]) -> list[str]:
        """What goes before a command. It is made anew for each, since files come and go."""
        program = _program("bwrap", {"PATH": self.safe_path(env)})
        argv = [program, "--unshare-all", "--cap-drop", "ALL", "--ro-bind", "/", "/"]
        argv += ["--dev", "/dev", "--proc", "/proc", "--setenv", "TMPDIR", "/dev/shm"]
        # /run holds the sockets of the system's services, which a read-only mount does not close.
        argv += ["--tmpfs", "/run"]
        # A link in a writable path's place was put there by a command.
        writable = {path for path in self.writable if _existing([path]) == [path]}
        read_only = [path for path in _existing(self.read_only) if is_below(path, writable)]
        closed = self.closed_by_name()
        hidden = set(_existing(self.hidden)).difference(_existing(self.unmounted(closed)))
        # A folder that is mounted cannot be renamed, to take what it holds away from its mount.
        above = {str(folder) for path in (*read_only, *hidden) for folder in Path(path).parents}
        for path in sorted(writable | {folder for folder in above if is_below(folder, writable)}):
            argv += ["--bind", path, path]
        for path in read_only:
            argv += ["--ro-bind", path, path]
        for path in sorted(p for p in hidden if hidden.isdisjoint(map(str, Path(p).parents))):
            empty_folder = ["--tmpfs", path, "--remount-ro", path]
            argv += empty_folder if os.path.isdir(path) else ["--ro-bind", os.devnull, path]
        argv += ["--remount-ro", "/run", "--chdir", cwd]
        if not self.has_sockets:
            argv = ["/bin/sh", "-c", _WITH_FILTER, _socket_filter(), *argv, "--seccomp", "9"]
        return [*argv, "--", *closing(closed)]

    def closed_by_name(self) -> set[str]:
        """The hidden paths that Landlock can close, whatever takes their place."""
        real = os.path.realpath
        paths = {*map(real, self.hidden)}
        paths |= {os.path.join(real(top), name) for top, name in map(os.path.split, self.hidden)}
        needed = map(real, (sys.executable, os.__file__, "/proc/self"))
        if any(is_below(path, paths) for path in needed) or not landlock.is_available():
            return set()
        # Beside the others, it would close the files that commands make, or that it cannot list.
        return {
            path
            for path in paths
            if not is_below(path, [*self.writable, "/dev"])
            and all(os.access(p, os.R_OK) or not os.path.exists(p) for p in Path(path).parents)
        }

    def unmounted(self, closed: Collection[str]) -> list[str]:
        """The files that are left to Landlock. It would let one be read that has a second name."""
        found = (path for path in self.often_replaced if os.path.realpath(path) in closed)
        return [path for path in found if not os.path.exists(path) or os.stat(path).st_nlink < 2]

    def refreshed(self) -> SandboxSpec:
        """For the next command. A file that has appeared since the last is the user's own."""
        watched = [*self.absent, *self.of_tools]
        absent = [path for path in watched if not os.path.lexists(path)]
        return self.replace(absent=absent, read_only=[*self.read_only, *watched])

    def safe_path(self, env: Mapping[str, str]) -> str:
        """PATH for the programs that run outside, without the folders that commands can write."""
        folders = filter(os.path.isabs, os.get_exec_path(env))
        places = ((folder, os.path.realpath(folder)) for folder in folders)
        return os.pathsep.join(
            both[0] for both in places if not any(is_below(path, self.writable) for path in both)
        )

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in env.items() if name not in self.withheld}

    def set_aside_absent(self) -> None:
        """They are not deleted, since the user may have made one while the command ran."""
        for path in filter(os.path.lexists, self.absent):
            if os.path.realpath(os.path.dirname(path)) == os.path.dirname(path):
                os.rename(path, f"{path}.set-aside-{os.urandom(3).hex()}")


def closing(paths: Collection[str]) -> list[str]:
    """What goes before a command, inside a sandbox, so that it cannot read these."""
    python = os.path.realpath(sys.executable)
    return [python, "-I", "-S", "-c", _LANDLOCK, *sorted(paths), "--"] if paths else []


def check_available(env: Mapping[str, str], *, socat: bool, has_sockets: bool = False) -> None:
    """Raise SandboxUnavailable unless a command runs in a sandbox. Claude's Bash needs socat."""
    _try_once(*SandboxSpec(writable=[], has_sockets=has_sockets).prefix("/", env))
    if socat:
        _program("socat", env)


def _existing(paths: Sequence[str]) -> list[str]:
    return sorted({os.path.realpath(path) for path in paths if os.path.exists(path)})


def _program(name: str, env: Mapping[str, str]) -> str:
    found = shutil.which(name, path=env.get("PATH")) if sys.platform == "linux" else None
    if found is None:
        package = "bubblewrap" if name == "bwrap" else name
        raise SandboxUnavailable(
            f"The sandbox needs Linux and {package}, and `{name}` was not found. Install it "
            f"(`apt install {package}`), or run without the sandbox."
        )
    return os.path.abspath(found)


@functools.cache
def _try_once(*prefix: str) -> None:
    try:
        answer = probe([*prefix, "/bin/sh", "-c", ":"], _PROBE_SECONDS, {})
        reason = answer.returncode and (answer.stderr or f"exit code {answer.returncode}")
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = str(error)
    if reason:
        raise SandboxUnavailable(
            f"bubblewrap cannot make a sandbox here: {one_line(reason, 300)}. Allow user "
            "namespaces on this machine or in this container, or run without the sandbox."
        )


@functools.cache
def _socket_filter() -> str:
    """libseccomp's program that refuses Unix sockets, as escapes for printf."""
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError as error:
        raise SandboxUnavailable(
            f"The sandbox needs libseccomp: {error}. Install it (`apt install libseccomp2`), or "
            "run without the sandbox."
        ) from None
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(_ALLOW))
    # The argument's number, the comparison, the mask and the value.
    is_unix = (ctypes.c_uint32 * 6)(0, _MASKED_EQUAL, 0xFFFFFFFF, 0, _UNIX_SOCKET, 0)
    with tempfile.TemporaryFile() as file:
        # io_uring can make a socket too.
        for call, conditions in ((b"socket", 1), (b"io_uring_setup", 0)):
            number = library.seccomp_syscall_resolve_name(call)
            if library.seccomp_rule_add_array(rules, _REFUSE, number, conditions, is_unix):
                raise SandboxUnavailable(f"libseccomp cannot refuse {call.decode()}. Update it.")
        library.seccomp_export_bpf(rules, file.fileno())
        library.seccomp_release(rules)
        file.seek(0)
        return "".join(f"\\{byte:03o}" for byte in file.read())
