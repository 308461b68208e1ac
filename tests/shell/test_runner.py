"""Running commands: results, limits, stopping, and the sandbox."""

import asyncio
import os
import socket
import tempfile
import threading

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from claude_orchestrator import ShellJob, ShellRunner, errors, list_jobs
from claude_orchestrator.shell.driver import HeadAndTail
from tests.support import (
    PYTHON,
    files_of,
    job_folder,
    job_processes,
    keeper_of,
    python_process,
    wait_until,
)

pytestmark = pytest.mark.wiring

STUBBORN = "trap '' INT TERM; setsid sleep 100 & echo begun; sleep 100"


@pytest.fixture
def shell(tmp_path):
    return ShellRunner(None, cwd=tmp_path)


def test_a_result_holds_both_streams_and_the_exit_code(shell, tmp_path):
    done = shell.run(r"pwd; printf 'a\xffb' >&2; exit 3")
    assert (done.exit_code, done.stdout, done.stderr) == (3, f"{tmp_path}\n", "a\ufffdb")
    assert (done.truncated, done.timeout, done.cwd) == (False, 300, tmp_path)
    job = ShellJob.attach(done.job_id)
    assert (job.status, job.result, job.error) == ("done", done, None)
    assert [listed.job_id for listed in ShellJob.list()] == [done.job_id]
    assert job_processes() == []


def test_check_raises_with_the_result(shell):
    with pytest.raises(errors.CommandFailed, match=r"(?s)exit code 2.*broken") as raised:
        shell.run("echo broken >&2; exit 2", check=True)
    assert raised.value.result.exit_code == 2


def test_stdin_is_empty_and_is_no_pipe(shell):
    assert shell.run("cat; [ -p /dev/stdin ] || echo none").stdout == "none\n"


def test_a_command_that_looks_like_an_option_is_a_command(shell):
    assert shell.run("--version").exit_code == 127


def test_a_command_may_have_its_own_folder(shell, tmp_path):
    (tmp_path / "sub").mkdir()
    assert shell.run("pwd", cwd="sub").stdout == f"{tmp_path / 'sub'}\n"


def test_variables_reach_the_command_and_not_the_store():
    done = ShellRunner(None, env={"TOKEN": "s3cret", "HOME": None}).run("echo ${#TOKEN}${HOME+x}")
    assert done.stdout == "6\n"
    assert "s3cret" not in str(files_of(job_folder(done.job_id)))


def test_the_capped_timeout_ends_the_tree_and_keeps_the_output():
    with pytest.raises(errors.DeadlineExceeded, match="max_timeout of 1 s") as raised:
        ShellRunner(None, max_timeout=1).run(STUBBORN, timeout=500)
    assert (raised.value.result.stdout, raised.value.result.timeout) == ("begun\n", 1)
    assert job_processes() == []


def test_cancel_ends_the_tree_and_keeps_the_output(shell):
    job = shell.start(STUBBORN)
    wait_until(lambda: job.peek().stdout)
    with pytest.raises(errors.WaitTimeout):
        job.wait(0)
    assert (job.status, job.result, job.error) == ("running", None, None)
    job.cancel()
    assert job_processes() == []
    assert (job.status, job.error.result.stdout) == ("cancelled", "begun\n")


@pytest.mark.parametrize("detach", [False, True])
def test_only_a_detached_command_outlives_its_caller(tmp_path, detach):
    code = f"""
        import sys, time
        from claude_orchestrator import ShellRunner
        command = "setsid sleep 100 & echo $!; until [ -e go ]; do sleep 0.02; done; kill $!"
        print(ShellRunner(None, cwd=sys.argv[1]).start(command, detach={detach}).job_id)
        time.sleep(100)
    """
    with python_process(code, tmp_path) as caller:
        job = ShellJob.attach(caller.stdout.readline().strip())
        wait_until(lambda: job.peek().stdout)
    if detach:
        (tmp_path / "go").touch()
    wait_until(lambda: not job_processes())
    assert job.status == ("done" if detach else "cancelled")


def test_a_killed_keeper_loses_the_job_and_not_its_output(shell):
    job = shell.start(STUBBORN)
    wait_until(lambda: job.peek().stdout)
    keeper_of(job.job_id).kill()
    with pytest.raises(errors.JobLost) as raised:
        job.wait()
    assert raised.value.result.stdout == "begun\n"
    assert job_processes() == []


def test_a_background_process_stays_and_can_still_write(shell, tmp_path):
    later = "until [ -e go ]; do sleep 0.02; done; seq 100000 && seq 100000 >&2 && touch wrote"
    done = shell.run(f"({later}) & echo $!; exit 1")
    assert psutil.Process(int(done.stdout)).status() != psutil.STATUS_ZOMBIE
    (tmp_path / "go").touch()
    wait_until((tmp_path / "wrote").exists)
    wait_until(lambda: not job_processes())


def test_long_output_keeps_its_head_and_tail():
    done = ShellRunner(None, max_output_bytes=20).run("seq 1000000; echo short >&2")
    assert done.stdout == "1\n2\n3\n4\n5\n\n[6888876 bytes left out]\n9\n1000000\n"
    assert (done.truncated, done.stderr) == (True, "short\n")


def test_the_callback_gets_output_while_the_command_runs(shell, tmp_path):
    seen = []

    def on_output(stream, text):
        seen.append((stream, text))
        (tmp_path / "go").touch()

    shell.run("echo a; until [ -e go ]; do sleep 0.02; done; echo b >&2", on_output=on_output)
    assert seen == [("stdout", "a\n"), ("stderr", "b\n")]


def test_the_callback_gets_all_of_a_long_output_in_order():
    pieces = []
    ShellRunner(None, max_output_bytes=10).run(
        "seq -f 漢%.0f 300000", on_output=lambda _, text: pieces.append(text)
    )
    assert "".join(pieces).split() == [f"漢{number}" for number in range(1, 300001)]


def test_a_callback_that_raises_stops_the_command(shell):
    with pytest.raises(errors.CallbackFailed, match="ZeroDivisionError") as raised:
        shell.run("echo a; sleep 100", on_output=lambda *_: 1 / 0)
    assert raised.value.result.stdout == "a\n"
    assert job_processes() == []


def test_a_stuck_callback_holds_the_command_back_but_not_its_deadline(shell):
    release = threading.Event()
    with pytest.raises(errors.DeadlineExceeded) as raised:
        shell.run("yes", timeout=1, on_output=lambda *_: release.wait())
    release.set()
    assert not raised.value.result.truncated


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("touch m\0", {}, "NUL"),
        ("touch m\necho 'a", {}, "syntax error"),
        ("touch m\nls !(a)", {}, "syntax error"),
        ("touch m\n[[ a b ]]", {}, "syntax error"),
        ("touch m\n[[ a && ]]", {}, "syntax error"),
        ("touch m", {"on_output": asyncio.sleep}, "async"),
        ("touch m \ud800", {}, "not valid text"),
        (" ", {}, "empty"),
        (["touch", "m"], {}, "must be a string"),
        pytest.param("touch m " + "漢" * 40_000, {}, "limit is 100,000", id="long"),
        ("touch m", {"cwd": "missing"}, "not a folder"),
        ("touch m", {"timeout": 0}, "above zero"),
        ("touch m", {"check": "yes"}, "check"),
        ("touch m", {"on_output": 1}, "a function"),
    ],
)
def test_bad_input_starts_nothing(shell, tmp_path, command, options, message):
    with pytest.raises(errors.InvalidInput, match=message):
        shell.run(command, **options)
    assert (list_jobs(), os.listdir(tmp_path)) == ([], [])


@pytest.mark.parametrize(
    "command",
    ["shopt -s extglob\necho @(a)", "[[ a ]] && echo a \\", "[[ a ]] && cat <<E\na", "echo '[['"],
)
def test_unusual_but_valid_syntax_runs(shell, command):
    assert shell.run(command, check=True).stdout


@pytest.mark.parametrize("value", ["\ud800", "x" * 131_072], ids=["surrogate", "long"])
def test_a_variable_that_bash_cannot_be_given_is_refused(value):
    with pytest.raises(errors.InvalidInput, match="env's 'A'"):
        ShellRunner(None, env={"A": value})


@given(st.lists(st.binary(max_size=9) | st.just("漢".encode())), st.integers(1, 24))
def test_what_is_kept_does_not_depend_on_the_chunks(chunks, limit):
    whole, pieces, data = HeadAndTail(limit), HeadAndTail(limit), b"".join(chunks)
    whole.add(data)
    for chunk in chunks:
        pieces.add(chunk)
    assert pieces.text() == whole.text()
    assert whole.truncated or whole.text() == data.decode(errors="replace")


def test_a_cut_divides_no_character():
    kept = HeadAndTail(8)
    kept.add("漢字漢字".encode())
    assert kept.text() == "漢\n[6 bytes left out]\n字"


def test_a_missing_or_broken_sandbox_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(errors.SandboxUnavailable, match="needs Linux and bubblewrap"):
        ShellRunner(None, sandbox=True)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(errors.SandboxUnavailable, match=r"No permissions|needs Linux"):
        ShellRunner(None, sandbox=True)


@pytest.mark.system
def test_the_sandbox_writes_only_inside_its_folder(repo, tmp_path):
    (repo / "link").symlink_to(tmp_path)
    shell = ShellRunner(None, cwd=repo, sandbox=True)
    shell.run("touch inside && mktemp", check=True)
    assert (repo / "inside").exists()
    for command, cwd in (("touch ../m", None), ("touch link/m", None), ("touch m", tmp_path)):
        assert "Read-only" in shell.run(command, cwd=cwd).stderr
    assert not (tmp_path / "m").exists()
    assert shell.run("grep CapEff /proc/self/status").stdout.split()[1] == "0" * 16


def test_the_sandbox_refuses_the_root_folder():
    with pytest.raises(errors.InvalidInput, match="protects nothing"):
        ShellRunner(None, cwd="/", sandbox=True)


@pytest.mark.system
def test_the_sandbox_works_in_a_folder_under_dev():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        ShellRunner(None, cwd=folder, sandbox=True).run("touch m", check=True)
        assert os.listdir(folder) == ["m"]


@pytest.mark.system
def test_the_sandbox_has_no_network(shell, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        command = f'{PYTHON} -c "{connect}"'
        assert shell.run(command).exit_code == 0
        assert "refused" in ShellRunner(None, cwd=tmp_path, sandbox=True).run(command).stderr


@pytest.mark.system
def test_the_sandbox_stops_and_keeps_background_work_as_a_plain_shell_does(tmp_path):
    shell = ShellRunner(None, cwd=tmp_path, sandbox=True)
    with pytest.raises(errors.DeadlineExceeded) as raised:
        shell.run(STUBBORN, timeout=1)
    assert (raised.value.result.stdout, job_processes()) == ("begun\n", [])
    shell.run("(until [ -e go ]; do sleep 0.02; done; echo a && touch wrote) &")
    (tmp_path / "go").touch()
    wait_until((tmp_path / "wrote").exists)
