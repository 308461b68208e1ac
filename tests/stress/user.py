"""A person who goes on working in the checkout, and notices if anything of theirs is changed."""

import contextlib
import subprocess
import threading

from tests.support import files_of, git, put

FOLDER = "mine"


class User:
    """They keep to one folder, so that a job in place never edits the same file.

    Attributes:
        losses: What was not as they had left it, and each command of theirs that failed.
    """

    def __init__(self, repo, chance):
        self.losses = []
        self.actions = 0
        self._repo = repo
        self._chance = chance
        self._left = self._state()

    @contextlib.contextmanager
    def working(self):
        stop = threading.Event()

        def work():
            while not stop.wait(self._chance.uniform(0, 0.3)):
                self.act()

        thread = threading.Thread(target=work)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def look(self):
        now = self._state()
        self.losses += [
            f"the user's {part} changed" for part in now if now[part] != self._left[part]
        ]
        self._left = now

    def act(self):
        self.look()
        self.actions += 1
        name = self._chance.choice(["kept.txt", "kept.txt", f"new-{self.actions}.txt"])
        put(self._repo / FOLDER, {name: f"edit {self.actions}\n"})
        stash = f"git stash push -qu -- {FOLDER}"
        add = f"git add {FOLDER}"
        commit = f"{add} && git commit -qm Mine"
        command = self._chance.choice(["", add, commit, stash, f"{stash} && git stash pop -q"])
        done = subprocess.run(command, shell=True, cwd=self._repo, capture_output=True, text=True)
        if done.returncode:
            self.losses.append(f"`{command}` failed for the user: {done.stderr}")
        self._left = self._state()

    def _state(self):
        refs = {"HEAD": "HEAD", "branch": "refs/heads/main", "stash": "logs/refs/stash"}
        paths = {part: self._repo / ".git" / path for part, path in refs.items()}
        return {
            "files": files_of(self._repo / FOLDER),
            "index": git(self._repo, "ls-files", "--stage"),
            **{part: path.exists() and path.read_bytes() for part, path in paths.items()},
        }
