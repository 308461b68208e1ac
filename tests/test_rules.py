import subprocess
import sys
from pathlib import Path

import pytest

from claude_orchestrator import InvalidInput, Rules, run
from tests.support import files_of, sent


def test_rules_are_added_once_shown_and_deleted(repo):
    rules = Rules.project(repo)
    assert rules.show() == {}
    path = rules.add("api", "Use REST")
    path.write_text("- Use REST")
    for text in ("- Use REST", "Two\r\nlines", "Two", "Two\nlines"):
        rules.add(" api.md", text)
    assert rules.show() == {"api": "- Use REST\n- Two\n  lines\n- Two\n"}
    with pytest.raises(InvalidInput, match="Did you mean 'api'"):
        rules.delete("apis")
    rules.delete("api")
    assert not path.exists()


@pytest.mark.parametrize(
    "name", ["../x", "a/b", "/tmp/x", "..", "", ".md", "a\\b", "a\0", "x" * 300, 3]
)
def test_a_name_cannot_be_a_path(repo, name):
    before = files_of(repo.parent)
    for call in (lambda: Rules.project(repo).add(name, "x"), lambda: Rules.user().delete(name)):
        with pytest.raises(InvalidInput, match="name"):
            call()
    assert files_of(repo.parent) == before


def test_a_projects_link_is_not_followed_outside(repo, tmp_path):
    outside, rules = tmp_path / "outside.md", Rules.project(repo)
    outside.write_text("private")
    rules.folder.mkdir(parents=True)
    (rules.folder / "api.md").symlink_to(outside)
    with pytest.raises(InvalidInput, match="link"):
        rules.add("api", "x")
    assert (rules.show(), outside.read_text()) == ({}, "private")


def test_a_folder_that_cannot_be_made_is_a_typed_error(repo):
    (repo / ".claude").write_text("")
    with pytest.raises(InvalidInput, match="cannot be used"):
        Rules.project(repo).add("api", "x")


@pytest.mark.wiring
def test_the_commands_write_rules_that_reach_the_model(repo, model):
    def command(*arguments):
        argv = [Path(sys.executable).with_name("claude-orchestrator"), "rules", *arguments]
        return subprocess.run(argv, cwd=repo, capture_output=True, text=True)

    model.when().reply("Done")
    command("global", "tone", "Be", "terse")
    command("project", "api", "Use REST \x1b[2J")
    assert "- Be terse" in command("show", "global").stdout
    assert "- Use REST \\x1b[2J" in command("show").stdout
    run("hello", cwd=repo, load_settings=True)
    assert "Be terse" in sent(model) and "Use REST" in sent(model)
    assert command("delete", "global", "../tone").returncode == 2
    assert command("delete", "global", "tone").returncode == 0
    assert Rules.user().show() == {}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_that_an_editor_saved_is_continued_in_its_own_form(repo, encoding, newline):
    rules = Rules.project(repo)
    path = rules.add("api", "x")
    text = "- Use\xa0REST  \n\n* Cafe\u0301 names\n  stay"
    path.write_text(f"\ufeff{text}", encoding=encoding, newline=newline)
    for rule in ("Use REST", "Caf\xe9 names stay", "Na\xefve", "Na\xefve"):
        rules.add("api", rule)
    wanted = f"{text}\n- Na\xefve\n"
    assert path.read_bytes() == f"\ufeff{wanted}".replace("\n", newline).encode(encoding)
    assert rules.show() == {"api": wanted}


def test_rules_in_subfolders_are_shown_since_claude_gets_them(repo):
    rules = Rules.project(repo)
    (rules.folder / "web").mkdir(parents=True)
    (rules.folder / "web/v1.2.md").write_text("- No jQuery\n")
    assert rules.show() == {"web/v1.2": "- No jQuery\n"}
