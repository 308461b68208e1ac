"""Notes each step of the process that it is installed in, and kills at one of them.

A step is a write in the store or the checkout, or the start of a program that may make one. So
"after one step" is "before the next". Keepers load this file, so it imports nothing of the project.
"""

import json
import os
import re
import signal
import sys
import threading
import time

VARIABLE = "STRESS_STEPS"
# Commands that only read. One that is not known here counts as a step.
_READING = {
    *("version", "rev-parse", "rev-list", "for-each-ref", "show-ref", "cat-file", "merge-base"),
    *("log", "diff-tree", "diff-index", "ls-files", "ls-tree", "ls-remote", "check-ref-format"),
    *("check-attr", "var", "--list", "--get", "--get-regexp", "--method=GET", "--help"),
}
# It is renamed at once, and that is the step.
_DRAFT_OF_RECORD = re.compile(r"/\.[^/]+\.[0-9a-f]{8}$")
_WITH_SOURCE = ("os.rename", "os.link", "os.symlink")
_ON_EXISTING = ("os.remove", "os.rmdir", "os.chmod", "os.truncate", "shutil.rmtree")


def install():
    """Do as the variable says. Each process takes the first role that is still free."""
    plan = json.loads(os.environ[VARIABLE])
    logs = {role: f"{plan['logs']}/{role}" for role in plan["roles"]}
    if not (role := next((role for role in logs if not os.path.exists(logs[role])), None)):
        return
    _append(logs[role], "")
    pid, lock, steps = os.getpid(), threading.RLock(), [""]

    def hook(event, arguments):
        if not (step := _step(event, arguments, steps[-1], plan["places"])) or os.getpid() != pid:
            return
        with lock:
            steps.append(step)
            _append(logs[role], f"{step!r}\n")
            if [role, len(steps) - 1] == plan["at"]:
                _append(f"{plan['logs']}/killed", step)
                if plan["victim"] != role:
                    _kill_parent()
                if plan["victim"] in (role, "both"):
                    os.kill(pid, signal.SIGKILL)

    sys.addaudithook(hook)


def _append(path, text):
    with open(path, "a") as file:
        file.write(text)


def _kill_parent():
    parent = os.getppid()
    os.kill(parent, signal.SIGKILL)
    while os.getppid() == parent:
        time.sleep(0.002)


def _step(event, arguments, previous, places):
    if event == "subprocess.Popen":
        argv = list(map(str, arguments[1]))
        pairs = zip(argv, ["", *argv], strict=False)
        words = [word for word, last in pairs if not {word, last} & {"-c", "-C"}]
        return None if _READING & set(argv) else " ".join(words)
    if event == "os.fork":
        return event
    if event == "os.rmdir" and arguments[1] not in (None, -1):
        # The removal of a tree is cut off once, part of the way through.
        return f"the rest of {previous}" if previous.startswith("shutil.rmtree") else None
    if event == "open":
        # A keeper's pipe is opened at each look, as often as the wait takes.
        is_write = arguments[2] & (os.O_WRONLY | os.O_RDWR) and not arguments[2] & os.O_NONBLOCK
        is_step = is_write and not _DRAFT_OF_RECORD.search(str(arguments[0]))
    elif event == "os.mkdir":
        is_step = not os.path.lexists(arguments[0]) and os.path.isdir(os.path.dirname(arguments[0]))
    else:
        is_step = event in _WITH_SOURCE or (event in _ON_EXISTING and _exists(arguments[0]))
    path = str(arguments[event in _WITH_SOURCE]) if is_step else ""
    return f"{event} {path}" if path.startswith(tuple(places)) else None


def _exists(path):
    return not isinstance(path, int) and os.path.lexists(path)
