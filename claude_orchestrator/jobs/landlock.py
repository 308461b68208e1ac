"""Closing files to a command by name, with the kernel's Landlock.

A sandbox hides a file by a mount on it, and the mount ends when a program outside renames another
file into its place. Landlock lists what may be read, so the new file is closed as the old one was.

Its text runs as a script inside the sandbox, and so imports nothing of ours. The arguments are
`CLOSED... -- COMMAND...`.
"""

import ctypes
import os
import signal
import sys

# From linux/landlock.h and the table of system calls.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION, _PATH_BENEATH = 1, 1
_READ_FILE, _MOVE = 1 << 2, 1 << 13
# Before this version, Landlock forbids moving a file to another folder.
_OLDEST_VERSION = 2
# After a file's name, these mark a copy of it or its next version.
_COPIES = (".backup", ".bak", ".corrupted", ".lock", ".new", ".tmp", "~")


def is_available() -> bool:
    try:
        version = _call(_CREATE_RULESET, None, 0, _GET_VERSION) if sys.platform == "linux" else 0
    except OSError:
        return False
    return version >= _OLDEST_VERSION


def _restrict(closed: set[str]) -> None:
    """Allow each entry on the way to a closed path, but for that path and the way itself."""
    way = set()
    for path in closed:
        while path != "/":
            way.add(path := os.path.dirname(path))
    copies = tuple(path + suffix for path in closed for suffix in _COPIES)
    rules = _call(_CREATE_RULESET, ctypes.byref(ctypes.c_uint64(_READ_FILE | _MOVE)), 8, 0)
    _allow(rules, "/", _MOVE)
    # In a sandbox even root cannot list another user's folder.
    for folder in (f for f in way if os.path.isdir(f) and os.access(f, os.R_OK)):
        for path in (os.path.join(folder, name) for name in os.listdir(folder)):
            is_copy = path.startswith(copies) and not os.path.isdir(path)
            if not (path in way or path in closed or is_copy):
                _allow(rules, path, _READ_FILE)
    _call(_RESTRICT_SELF, rules, 0)


def _allow(rules: int, path: str, access: int) -> None:
    try:
        # What a link leads to is judged where it lies.
        entry = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return  # It has gone, or the command could not open it either.
    rule = access.to_bytes(8, sys.byteorder) + entry.to_bytes(4, sys.byteorder)
    _call(_ADD_RULE, rules, _PATH_BENEATH, rule, 0)
    os.close(entry)


def _call(*arguments: object) -> int:
    words = (ctypes.c_long(word) if isinstance(word, int) else word for word in arguments)
    if (result := int(_LIBC.syscall(*words))) < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


def _main(words: list[str]) -> None:
    closed, command = words[: words.index("--")], words[words.index("--") + 1 :]
    _restrict(set(closed))
    # Python has changed these signals and the locale's variable for its own sake.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:
        env = dict(line.split(b"=", 1) for line in file.read().split(b"\0") if b"=" in line[1:])
    os.execvpe(command[0], command, env)


_LIBC = ctypes.CDLL(None, use_errno=True)

if __name__ == "__main__":
    _main(sys.argv[1:])
