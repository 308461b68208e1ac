"""The phrases that the manual promises for `model.when` are in the prompts that are sent."""

import re

import pytest

import claude_orchestrator as co
from tests.support import PROJECT

pytestmark = pytest.mark.slow

EDITING = {"permission_mode": "acceptEdits", "progress": False}


@pytest.fixture
def phrases():
    page = (PROJECT / "docs/testing.md").read_text()
    table = page.partition("### The library's own prompts")[2].partition("###")[0]
    found = re.findall(r"\| `(.*)` \|$", table, re.MULTILINE)
    assert len(found) == 6
    return found


def test_after_a_check_and_in_a_redo(model, repo, phrases):
    check, conflict, broken = phrases[:3]
    model.when("x?").reply("Not yet")
    model.when(check).write("a.txt", "x\n").reply("ok")
    model.when("y?").write("a.txt", "y\n").reply("ok")
    model.when("z?").write("b.txt", "z\n").reply("ok")
    model.when(conflict).write("y.txt", "y\n").reply("ok")
    model.when(broken).write("b.txt", "mended\n").reply("ok")
    tasks = [co.Task("x?", verify="grep x a.txt", attempts=2), "y?", "z?"]
    batch = co.run_many(tasks, cwd=repo, **EDITING)
    assert batch.merge("all", verify="! grep z b.txt", redo=True).redone == ["y?", "z?"]


@pytest.mark.parametrize("cause", ["check", "review", "conflict"])
def test_in_a_repair(model, remote, checkout, phrases, cause):
    phrase = dict(zip(["check", "review", "conflict"], phrases[3:], strict=True))[cause]
    model.when("Go").write("a.txt", "ours\n").reply("ok")
    model.when(phrase).write("a.txt", "mended\n").reply("ok")
    remote.add_person("octo")
    remote.check(
        "tests", lambda files: cause != "check" or "ours" not in (files / "a.txt").read_text()
    )
    if cause == "review":
        remote.on_pull(lambda pull: pull.review("octo", "changes", "Mend it"))
    if cause == "conflict":
        remote.on_pull(lambda _: remote.commit("main", {"a.txt": "theirs\n"}))
    [pull] = co.run_many(["Go"], cwd=checkout, **EDITING).publish(repair=1, progress=False)
    assert [repair.status for repair in pull.rounds] == ["pushed"]
