"""Views and progress: what others wrote stays text, in a page and on a terminal."""

import shutil
import sys

import pytest

from claude_orchestrator import LocalRun, Task, run_many
from tests.support import on_terminal

pytestmark = pytest.mark.wiring

TRAP = "<img src=x onerror=alert(1)>\x1b]0;owned\x07[bold]"


@pytest.fixture
def batch(model, repo):
    model.when("good").write("<b>.txt", f"{TRAP}\n").reply(TRAP)
    model.when("bad").fail("bad_request", TRAP)
    tasks = [Task(f"good {TRAP}", name=f"good {TRAP}", metadata={TRAP: TRAP}), Task("bad")]
    options = {"permission_mode": "acceptEdits", "verify": "cat '<b>.txt'", "progress": False}
    return run_many(tasks, name=TRAP, cwd=repo, **options)


def test_the_graph_the_forecast_the_causes_and_the_merge_are_shown_as_text(model, repo, tmp_path):
    model.when("good").write("c.txt", TRAP).reply("ok")
    model.when("bad").fail("bad_request", TRAP)
    tasks = [Task("good", TRAP), Task("bad"), Task("bad"), Task("later", after=TRAP)]
    batch = run_many(tasks, cwd=repo, limit=3, permission_mode="acceptEdits", progress=False)
    merged = batch.merge("<img>", verify="! cat c.txt", progress=False)
    report, view = batch.report(tmp_path / "report.html").read_text(), batch._repr_html_()
    for page in (report, view, merged._repr_html_()):
        assert ">broken</span>" in page and "<img" not in page and "\x1b" not in page
    assert "<h2>Graph</h2>" in report and "<b>2</b> API_ERROR" in report
    assert ">after</th>" in view and ">cause</th>" in view
    assert all("for all 4 tasks, with 33% passing" in page for page in (report, view))


def test_views_and_the_report_show_text_as_text(batch, tmp_path):
    result = batch[0].result
    shown = [batch, result, result.changes, LocalRun.attach(result.job_id)]
    report = batch.report(tmp_path / "new/report.html").read_text()
    for page in (report, *(thing._repr_html_() for thing in shown)):
        assert "&lt;img src=x" in page
        assert "<img" not in page and "\x1b" not in page and "<b>.txt" not in page
    for thing in (*shown, batch[0]):
        assert len(repr(thing)) < 200 and "\x1b" not in repr(thing)
    assert all(part in report for part in ("Verify passed", "Transcript", "API_ERROR", "$0.0016"))


def test_a_terminal_gets_a_live_display_that_text_cannot_steer(model, repo):
    model.when("task").sleep(1).reply("ok")
    code = f"import claude_orchestrator as co; co.run_many([co.Task('task', {TRAP!r})], name='n')"
    screen = on_terminal([sys.executable, "-c", code], repo)
    assert "1 running" in screen and "time left" in screen and "n: 1 done · $0.0008" in screen
    assert "\x1b[2K" in screen, "it is redrawn in place"
    assert "\x1b]0;owned" not in screen and "\\x1b]0;owned\\x07[bold]" in screen


@pytest.mark.system
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_report_works_in_a_browser(batch, tmp_path, scheme):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(color_scheme=scheme, viewport={"width": 420, "height": 800})
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        address = batch.report(tmp_path / "report.html").as_uri()
        page.goto(address)
        assert page.locator("img").count() == 0
        assert not page.get_by_text("diff --git").is_visible()
        page.locator(".lane a.done").click()
        page.get_by_text("diff --git").wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        is_white = (
            page.evaluate("getComputedStyle(document.body).backgroundColor").count("255") == 3
        )
        assert is_white == (scheme == "light")
        page.get_by_label("Hide the tasks that are done").check()
        assert page.locator(".task:visible").count() == 1
        assert fetched == [address]
        browser.close()
