"""Scenarios of `revert` and `apply`. The next call finishes one that was killed, or undoes it."""

import stat

import claude_orchestrator as co
from tests.stress import findings as found
from tests.stress import user
from tests.stress.scenario import FINISHED, Scenario
from tests.support import commit_all, files_of, put

FILES = {"b.txt": "two\n", "folder/inner.txt": "three\n", "gone.txt": "four\n", "tool": "five\n"}
# An edit, a file that becomes a folder and the reverse, a deletion, a mode, a link and a new file.
WORK = (
    "echo run >> a.txt; rm -r b.txt folder gone.txt; mkdir -p b.txt/deep; echo 1 > b.txt/deep/f; "
    "echo 2 > folder; chmod +x tool; ln -s a.txt link; echo 3 > new.txt"
)


class Revert(Scenario):
    """Of a run in place."""

    killed = then = "revert"

    def prepare(self):
        put(self.repo, FILES)
        commit_all(self.repo)
        self.model.when("Work").bash(WORK).reply(FINISHED)
        self.states = {"revert": self._files()}
        self.changes = self.make_changes()
        self.states["apply"] = self._files()
        if self.killed == "apply":
            self.changes.revert()

    def make_changes(self):
        return co.run("Work", **self.options).changes

    def call(self):
        getattr(self.changes, self.killed)()

    def go_on(self, has_succeeded):
        now = self._files()
        if has_succeeded and now != self.states[self.killed]:
            yield found.FALSE_SUCCESS, f"the files are {now}"
        for path in now.keys() & (self.states["revert"].keys() | self.states["apply"].keys()):
            is_whole = any(now[path] == state.get(path) for state in self.states.values())
            if not (is_whole or stat.S_ISDIR(now[path][0])):
                yield found.LOST, f"{path} is {now[path]}, which is neither old nor new"
        getattr(self.changes, self.then)()
        if (now := self._files()) != self.states[self.then]:
            yield found.LOST, f"after {self.then}() the files are {now}"

    def _files(self):
        return files_of(self.repo, skip=(".git", user.FOLDER))


class RevertThenApply(Revert):
    then = "apply"


class Apply(Revert):
    """Of a run in a worktree."""

    killed = then = "apply"

    def make_changes(self):
        changes = co.run("Work", worktree=True, **self.options).changes
        changes.apply()
        return changes


class ApplyThenRevert(Apply):
    then = "revert"
