"""Whatever a user and their jobs do in whatever order, nothing that either wrote is lost.

Each write holds a number of its own. The oracle looks for those numbers with plain git and in the
bytes of files, and knows nothing of how the product keeps them.
"""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import claude_orchestrator as co
from tests.support import files_of, git, let_stamps_age
from tests.workspace.harness import Work, killed_at, sh

PATHS = st.sampled_from(["a", "b", "d/e", "x.rot", "é x", "ignored/i", "nested/n", "module/m"])
ATTRIBUTES = ["", "* text=auto", "* text eol=crlf", "*.rot filter=rot", "a ident"]
SETTINGS = ["core.ignoreStat", "core.ignoreCase", "core.splitIndex", "core.autocrlf", "x.none"]
PLACE = 'mkdir -p "$(dirname "$p")"; test ! -L "$p" || rm "$p"'
FILE_COMMANDS = [
    f'{PLACE}; echo "#$n#" >> "$p"',
    f'{PLACE}; (echo "#$n#"; cat "$p" || true) > "$p.new"; mv "$p.new" "$p"',
    f'{PLACE}; rm -rf "$p"; echo "#$n#" > "$p"',
    f'{PLACE}; rm -rf "$p"; mkdir "$p"; echo "#$n#" > "$p/inner"',
    f'{PLACE}; rm -rf "$p"; ln -s "#$n#" "$p"',
    'rm -r "$p"',
    'test -f "$p"; chmod 755 "$p"',
    'mv "$p" "moved$n"',
    'test ! -d b; mv "$p" b',
]
GIT_COMMANDS = ["git add -A", 'git add -A; git commit -m "$n"', "git stash -u", "git stash pop"]
USER_COMMANDS = [*GIT_COMMANDS, "git reflog expire --expire=now HEAD; git gc --prune=now"]
JOB_COMMANDS = [
    *GIT_COMMANDS,
    'git switch -c "side$n"; git add -A; git commit -m "$n"; git switch -',
    "git merge other",
    "git reset --hard HEAD~",
    'git add -f "$p"',
    'mv ignored/i "moved$n"',
    'git tag "t$n"; git config user.name "$n"',
]
# Rules in an order that chance alone seldom gives.
END, EDIT = ("finish", None), ("user_works", [(FILE_COMMANDS[1], "a")])
SEQUELS = [
    [END, ("revert", 0, None)],
    [("user_commits_on_a_branch", 0, "mine"), END],
    [END, EDIT, ("apply", 0, None, True)],
    [END, ("apply", 0, None, False), EDIT, ("revert", 0, None)],
    [END],
    [],
]
KILLS = st.none() | st.integers(0, 60)
PICK = st.integers(0, 9)


def commands(of_git):
    return st.lists(st.tuples(st.sampled_from(FILE_COMMANDS + of_git), PATHS), max_size=4)


def numbers_in(content):
    return set(map(int, re.findall(rb"#(\d+)#", content)))


def in_files(root):
    contents = (content for _, content in files_of(root).values() if content)
    return numbers_in(b" ".join(map(os.fsencode, contents)))


def in_trees(root, *commits):
    script = 'for c; do git ls-tree -r --object-only "$c"; done | git cat-file --batch'
    return numbers_in(subprocess.check_output(["bash", "-c", script, "-", *commits], cwd=root))


def in_diffs(works, signs):
    """The numbers on the lines that the changes add ("+") or remove ("-")."""
    diffs = (work.changes.diff for work in works if (work.kept / "manifest.json").exists())
    lines = (line for diff in diffs for line in diff.split("\n") if line[:1] in tuple(signs))
    return numbers_in("".join(lines).encode())


def tips(root):
    """Every branch, and every part of every stash but the commit that it was made on."""
    stashes = git(root, "log", "-g", "--format=%H %P", "--ignore-missing", "refs/stash")
    parts = [c for line in stashes.splitlines() for n, c in enumerate(line.split()) if n != 1]
    return parts + git(root, "for-each-ref", "--format=%(objectname)", "refs/heads").split()


class History(RuleBasedStateMachine):
    def __init__(self, parent):
        super().__init__()
        self.repo = Path(tempfile.mkdtemp(dir=parent), "repo")
        self.numbers = itertools.count(1)
        self.live, self.ended = None, []
        self.users_commits = {}

    def teardown(self):
        shutil.rmtree(self.repo.parent)

    def perform(self, folder, steps):
        """Returns the numbers that were written. A command may fail, as a person's may."""
        written = set()
        for command, path in steps:
            written.add(number := next(self.numbers))
            sh(folder, f"n={number} p='{path}'; {command}", check=False)
        return written

    def users_side(self):
        refs = git(self.repo, "for-each-ref").splitlines()
        own = [ref for ref in refs if "claude-" not in ref]
        private = [(self.repo / ".git" / name).read_bytes() for name in ("config", "index")]
        return files_of(self.repo), own, git(self.repo, "stash", "list"), private

    @contextlib.contextmanager
    def leaving_the_user_alone(self):
        before = self.users_side()
        yield
        assert self.users_side() == before
        for commit, branch in self.users_commits.items():
            assert commit in git(self.repo, "rev-list", branch).split()

    @initialize(
        attributes=st.sampled_from(ATTRIBUTES),
        setting=st.sampled_from(SETTINGS),
        committed=commands([]),
        dirty=commands(GIT_COMMANDS),
    )
    def make_repository(self, attributes, setting, committed, dirty):
        self.repo.mkdir()
        sh(
            self.repo,
            f"""git init -b main; echo '{attributes}' > .gitattributes; echo ignored/ > .gitignore
            for side in clean smudge; do git config filter.rot.$side 'tr a-z n-za-m'; done
            mkdir module; seq 9 > a; git add -A
            git update-index --add --cacheinfo 160000,{"1" * 40},module; git commit -m First
            git switch -c other; echo '#0#' > o; git add o; git commit -m Other; git switch main
            git init nested; git -C nested commit --allow-empty -m Nested
            git config {setting} true""",
        )
        files = [(FILE_COMMANDS[0], path) for path in ("b", "x.rot", "ignored/i", "nested/n")]
        self.user_works([*files, *committed, (GIT_COMMANDS[1], ""), *dirty])

    @precondition(lambda self: not self.live or self.live.spec.worktree)
    @rule(steps=commands(USER_COMMANDS))
    def user_works(self, steps):
        self.perform(self.repo, steps)

    @precondition(lambda self: any(work.branch for work in self.ended))
    @rule(pick=PICK, path=st.sampled_from(["a", "mine"]))
    def user_commits_on_a_branch(self, pick, path):
        if not (work := self.pick(pick, lambda work: work.branch)):
            return
        branch = work.branch
        sh(self.repo, f"git worktree add ../theirs {branch}")
        steps = [(FILE_COMMANDS[2], path), ('git add -A; git commit --allow-empty -m "$n"', "")]
        self.perform(self.repo.parent / "theirs", steps)
        git(self.repo, "worktree", "remove", "--force", "../theirs")
        self.users_commits[git(self.repo, "rev-parse", branch)] = branch

    def pick(self, number, fits=lambda _: True):
        choices = list(filter(fits, reversed(self.ended)))
        return choices[number % len(choices)] if choices else None

    @precondition(lambda self: not self.live)
    @rule(
        kind=st.sampled_from(["follow-up", "in place", "fork", "isolated"]),
        pick=PICK,
        track=st.sampled_from([False, False, ["ignored/"], True]),
        steps=commands(JOB_COMMANDS),
        then=st.sampled_from(SEQUELS),
    )
    def start(self, kind, pick, track, steps, then):
        after = self.pick(pick, lambda work: work.branch) if kind in ("follow-up", "fork") else None
        let_stamps_age(self.repo)
        with self.leaving_the_user_alone():
            options = {"after": after, "fork": kind == "fork", "track": track}
            self.live = work = Work(self.repo, worktree=kind != "in place", **options)
        work.family = after.family if after else []
        work.family.append(work)
        work.before, work.given, work.wrote = files_of(work.cwd), in_files(work.cwd), set()
        self.job_works([(FILE_COMMANDS[0], "a"), *steps])
        for name, *arguments in then:
            getattr(self, name)(*arguments)

    @precondition(lambda self: self.live)
    @rule(steps=commands(JOB_COMMANDS))
    def job_works(self, steps):
        work = self.live
        with self.leaving_the_user_alone() if work.spec.worktree else contextlib.nullcontext():
            work.wrote |= self.perform(work.cwd, steps)

    @precondition(lambda self: self.live)
    @rule(kill=KILLS)
    def finish(self, kill):
        work, self.live = self.live, None
        work.after, left = files_of(work.cwd), in_files(work.cwd)
        head = git(work.cwd, "rev-list", "HEAD").split()
        aside = in_trees(work.cwd, *(tip for tip in tips(work.cwd) if tip not in head))
        with self.leaving_the_user_alone():
            if kill is not None:
                killed_at(kill, work.finish)
            work.finish()
        self.ended.append(work)
        if not work.spec.worktree:
            return
        kept = in_files(work.kept / "uncovered")
        assert bool(work.changes.uncovered) or not kept
        kept |= in_trees(self.repo, work.branch) if work.branch else set()
        if work.spec.track:
            kept |= in_diffs([work], "+")
        assert left & work.wrote <= kept
        assert aside & work.wrote <= self.in_bundle(work.kept / "uncovered.bundle") | kept

    def in_bundle(self, bundle):
        if not bundle.exists():
            return set()
        with tempfile.TemporaryDirectory() as clone:
            git(clone, "clone", "-s", "--bare", self.repo, ".")
            git(clone, "fetch", bundle, "refs/*:refs/k/*")
            return in_trees(clone, *git(clone, "rev-list", "--glob=refs/k").split())

    def attempt(self, action, kill):
        """Returns whether it was done. If it was refused, it must have touched nothing."""
        if kill is not None:
            killed_at(kill, action)
        before = files_of(self.repo)
        try:
            action()
        except (co.Conflict, co.GitError) as error:
            assert error.code in ("CONFLICT", "NOT_APPLIED") and files_of(self.repo) == before
            return False
        assert not any("claude-orchestrator" in path for path in files_of(self.repo))
        return True

    @precondition(lambda self: self.ended and (not self.live or self.live.spec.worktree))
    @rule(pick=PICK, kill=KILLS, then_revert=st.booleans())
    def apply(self, pick, kill, then_revert):
        work, before, present = self.pick(pick), files_of(self.repo), in_files(self.repo)
        is_first = not any(hasattr(other, "applied") for other in work.family)
        if not self.attempt(work.changes.apply, kill):
            return
        work.applied = True
        assert present - in_files(self.repo) <= in_diffs([work], "-") | in_diffs(work.family, "+")
        assert in_diffs([work], "+") & work.wrote <= in_files(self.repo)
        if then_revert and is_first and work.spec.worktree:
            assert self.attempt(work.changes.revert, kill) and files_of(self.repo) == before

    @precondition(lambda self: self.ended and (not self.live or self.live.spec.worktree))
    @rule(pick=PICK, kill=KILLS)
    def revert(self, pick, kill):
        work, before, present = self.pick(pick), files_of(self.repo), in_files(self.repo)
        is_done = self.attempt(work.changes.revert, kill)
        # What a job did not write, and yet brought, is from a stash or a commit that still has it.
        commits = git(self.repo, "rev-list", "--all", "--reflog").split()
        by_jobs = set().union(*(other.wrote for other in work.family))
        brought = in_diffs(work.family, "+") - (set() if work.spec.worktree else work.given)
        assert present - in_files(self.repo) <= by_jobs | in_trees(self.repo, *commits) | brought
        if is_done and not work.spec.worktree and before == work.after:
            now, named = files_of(self.repo), list(map(Path, [*work.changes.uncovered, "ignored"]))
            for path in now.keys() | work.before.keys():
                if not any(n.is_relative_to(path) or Path(path).is_relative_to(n) for n in named):
                    assert now.get(path) == work.before.get(path)

    @precondition(lambda self: any(work.branch for work in self.ended))
    @rule(pick=PICK, force=st.booleans())
    def discard(self, pick, force):
        work = self.pick(pick, lambda work: work.branch)
        branch = work.branch
        history = git(self.repo, "rev-list", branch).split()
        if set(history) & self.users_commits.keys() and not force:
            with self.leaving_the_user_alone(), pytest.raises(co.GitError, match="force"):
                work.discard()
            return
        work.discard(force)
        assert git(self.repo, "branch", "--list", branch) == ""
        self.users_commits = {c: b for c, b in self.users_commits.items() if b != branch}
        for other in self.ended:
            other.branch = None if other.branch == branch else other.branch


@pytest.mark.parametrize(
    "examples",
    [
        pytest.param(8, marks=pytest.mark.slow),
        pytest.param(
            int(os.environ.get("STRESS_JOBS", "500")),
            marks=[pytest.mark.stress, pytest.mark.timeout(3600)],
        ),
    ],
)
def test_nothing_is_lost(tmp_path, examples):
    limits = settings(max_examples=examples, stateful_step_count=14)
    run_state_machine_as_test(lambda: History(tmp_path), settings=limits)
