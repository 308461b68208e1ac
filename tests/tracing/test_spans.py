"""Our spans and the real CLI's. A provider is set for good, so each caller is a process."""

import json
import os
import subprocess
import sys
import textwrap
from collections import Counter

import pytest

import claude_orchestrator as co
from tests.commands.support import COMMAND
from tests.publishing.support import IDENTITY, REPAIR, needs
from tests.support import files_of, job_processes, keeper_of, put, wait_until

pytestmark = pytest.mark.slow

RUN, BATCH, CLI = "invoke_agent claude-code", "invoke_workflow", "claude_code.interaction"
ATTEMPT, CHECK, MERGE, PUBLISH, PULL = (
    f"claude_orchestrator.{name}"
    for name in ("attempt", "check", "merge", "publish", "pull_request")
)
TRACE, CI_SPAN = "a" * 32, "b" * 16
PLAIN = "import json, os, sys, claude_orchestrator as co\n"
PROVIDER = f"""{PLAIN}
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
provider, memory = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(export.SimpleSpanProcessor(memory))
trace.set_tracer_provider(provider)
span = trace.get_tracer("mine").start_as_current_span
"""
EXPORTING = PROVIDER + (
    "endpoint = os.environ['OTEL_EXPORTER_OTLP_ENDPOINT'] + '/v1/traces'\n"
    "provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter(endpoint)))\n"
)


def python(cwd, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def script(cwd, head, code):
    return python(cwd, "-c", head + textwrap.dedent(code))


def edges(collector):
    """How often each name is the child of each other. A parent that never came is its id."""
    names = {span.id: span.name for span in collector.spans}
    return Counter((names.get(span.parent, span.parent), span.name) for span in collector.spans)


def roots(collector):
    return [(span.name, span.parent) for span in collector.spans if not collector.parent_of(span)]


def errors(spans):
    return [span.attributes.get("error.type") if span.has_failed else None for span in spans]


@pytest.fixture
def in_ci(monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{TRACE}-{CI_SPAN}-01")


def test_a_batch_its_merge_and_its_pull_request_are_one_trace(
    model, collector, scripted_github, tmp_path, monkeypatch
):
    with open(model.home / ".gitconfig", "a") as config:
        config.write(IDENTITY)
    remote = scripted_github.add_repository("acme/api", files={"a.txt": "one\n"})
    remote.check("tests", needs("mended.txt"))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=the-collectors-key")
    model.when("Zebra one").write("new.txt", "").write("a.txt", "x\n").reply("Zebra said")
    model.when("Zebra two").write("a.txt", "y\n").write("bad", "").reply("Zebra said")
    model.when("Resolve this").write("bad", "mended").reply("Zebra said")
    model.when("conflict with theirs").write("a.txt", "x and y\n").reply("Zebra said")
    model.when(REPAIR).write("mended.txt", "").reply("Zebra said")
    code = """
        with span("release"):
            batch = co.run_many(
                ["Zebra one", "Zebra two"], permission_mode="acceptEdits", attempts=2,
                verify="test ! -e bad -o -s bad # Zebra",
            )
            pull = batch.merge("all", redo=True).publish(repair=1, merge=True)
        print(json.dumps([pull.url, sum(run.cost_usd for run in co.LocalRun.list())]))
    """
    url, cost = json.loads(script(remote.clone(tmp_path / "checkout"), EXPORTING, code))

    assert len({span.trace for span in collector.spans}) == 1
    assert len({span.id for span in collector.spans}) == len(collector.spans)
    assert roots(collector) == [("release", "")]
    ours = {edge: n for edge, n in edges(collector).items() if "claude_code" not in edge[0]}
    assert ours.pop((MERGE, CHECK)) >= 1
    assert ours == {
        ("", "release"): 1,
        **{("release", name): 1 for name in (BATCH, MERGE, PUBLISH)},
        (BATCH, RUN): 2,
        (MERGE, RUN): 1,
        (PUBLISH, PULL): 1,
        (PULL, RUN): 1,
        **dict.fromkeys([(RUN, ATTEMPT), (RUN, CHECK), (ATTEMPT, CLI)], 5),
    }
    for span in (span for span in collector.spans if span.service != "claude-code"):
        parent = collector.parent_of(span) or span
        assert parent.start <= span.start < span.end <= parent.end, span.name
    failed = [(s.name, s.attributes["error.type"]) for s in collector.spans if s.has_failed]
    assert failed == [(CHECK, "VERIFY_FAILED")]
    [pull], [batch] = collector.named(PULL), collector.named(BATCH)
    assert pull.attributes["claude_orchestrator.url"] == url
    assert pull.attributes["vcs.change.state"] == "merged"
    assert batch.attributes["claude_orchestrator.tasks.done"] == 2

    def total(name, spans):
        return sum(span.attributes.get(f"gen_ai.usage.{name}", 0) for span in spans)

    assert total("cost", collector.spans) == pytest.approx(cost) and cost > 0
    requests = collector.named("claude_code.llm_request")
    for name in ("input_tokens", "output_tokens"):
        assert total(name, collector.named(RUN)) == total(name, requests) > 0
    assert b"zebra" not in b"".join(collector.bodies).lower()
    assert {headers["x-key"] for headers in collector.headers} == {"the-collectors-key"}
    assert "the-collectors-key" not in str(files_of(model.home / "store"))


def test_a_provider_has_the_spans_when_a_call_returns_however_the_job_ended(model, repo):
    model.when("hello").reply("Hello")
    model.when("refused").fail("bad_request")
    code = """
        import asyncio, contextlib, time, psutil
        def check(result):
            with span("in the check"):
                return True
        def stuck(**options):
            job = co.LocalRun.start("hello", verify="touch begun; sleep 100", **options)
            while not os.path.exists("begun"):
                time.sleep(0.02)
            os.remove("begun")
            return job
        def lost():
            job = stuck()
            next(p for p in psutil.Process().children() if job.job_id in p.cmdline()).kill()
            job.wait()
        for call in (
            lambda: co.run("hello", verify=check),
            lambda: asyncio.run(co.arun("hello")),
            lambda: co.run("refused"),
            lambda: stuck().cancel(),
            lambda: co.run("hello", worktree=True, setup="sleep 100", timeout=0.5),
            lost,
            lambda: co.run("hello", worktree=True, base="no-such-branch"),
            lambda: co.run_many(["refused", co.Task("hello", only_if="false")], concurrency=1),
        ):
            with span("mine"), contextlib.suppress(co.OrchestratorError):
                call()
            spans = sorted(memory.get_finished_spans(), key=lambda s: s.start_time)
            names = {s.context.span_id: s.name for s in spans}
            for s in spans:
                assert s.status.is_ok != ("error.type" in s.attributes)
                assert not (s.status.description or s.events)
            print(json.dumps([
                [names[s.parent.span_id], s.name, s.attributes.get("error.type")] for s in spans[1:]
            ]))
            memory.clear()
    """
    said = list(map(json.loads, script(repo, PROVIDER, code).splitlines()))
    answered = [RUN, ATTEMPT, None]

    def stopped(code):
        return [["mine", RUN, code], answered, [RUN, CHECK, code]]

    assert said == [
        [*stopped(None), [CHECK, "in the check", None]],
        [["mine", RUN, None], answered],
        [["mine", RUN, "API_ERROR"], [RUN, ATTEMPT, "API_ERROR"]],
        stopped(co.Cancelled.code),
        [["mine", RUN, co.DeadlineExceeded.code]],
        stopped(co.JobLost.code),
        [["mine", RUN, co.GitError.code]],
        [
            ["mine", BATCH, "API_ERROR"],
            [BATCH, RUN, "API_ERROR"],
            [RUN, ATTEMPT, "API_ERROR"],
            [BATCH, RUN, None],
        ],
    ]


@pytest.mark.contract
def test_each_turn_of_a_warm_cli_is_under_the_span_that_asked_for_it(model, repo, collector):
    model.when("").reply("Hello")
    code = """
        with co.Conversation.start() as chat:
            with span("first"):
                chat.ask("one", effort="low")
            with span("second"):
                last = chat.ask("two", effort="low")
        with span("third"):
            last.follow_up("three")
    """
    script(repo, EXPORTING, code)
    turns = collector.named(CLI)
    assert [turn.attributes["interaction.sequence"] for turn in turns] == [1, 2, 1]
    for turn, name in zip(turns, ["first", "second", "third"], strict=True):
        run = collector.parent_of(collector.parent_of(turn))
        assert (run.name, collector.parent_of(run).name) == (RUN, name)
    assert len({run.attributes["gen_ai.usage.cost"] for run in collector.named(RUN)}) == 1
    assert [r["output_config"]["effort"] for r in model.requests[:2]] == ["low", "low"]


def test_the_command_needs_only_the_variables(model, repo, collector, in_ci, monkeypatch):
    model.when("Zebra").reply("Stripes")
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    helper = {"otelHeadersHelper": """echo '{"x-helper": "yes"}'"""}
    put(model.home, {".claude/settings.json": json.dumps(helper)})
    command = "echo $TRACEPARENT > parent"
    python(repo, "-m", "claude_orchestrator", "run", "Zebra", "--verify", command)
    wait_until(lambda: collector.named(RUN))
    assert roots(collector) == [(RUN, CI_SPAN)]
    [run], [check] = collector.named(RUN), collector.named(CHECK)
    assert (run.trace, run.service) == (TRACE, "claude-orchestrator")
    assert "Zebra" in run.attributes["gen_ai.input.messages"]
    assert "Stripes" in run.attributes["gen_ai.output.messages"]
    assert check.attributes["claude_orchestrator.check"] == command
    assert (repo / "parent").read_text() == f"00-{TRACE}-{check.id}-01\n"
    assert "yes" in [headers["x-helper"] for headers in collector.headers]


def test_detached_work_is_traced_after_its_caller_has_gone(model, repo, collector, monkeypatch):
    model.when("hello").reply("Hello")
    # The SDK warns of this header, and quotes it.
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "the collectors key")
    begun, go = repo.parent / "begun", repo.parent / "go"
    code = f"""
        waits = "until test -e {go}; do sleep 0.05; done"
        with span("mine"):
            co.Batch.start(["hello"], verify=waits, detach=True)
        print(co.LocalRun.start("hello", verify="touch {begun}; sleep 100", detach=True).job_id)
    """
    job_id = script(repo, EXPORTING, code).strip()
    go.touch()
    wait_until(begun.exists)
    keeper_of(job_id).kill()
    wait_until(lambda: collector.named(BATCH) and len(collector.named(RUN)) == 2)
    assert sorted(roots(collector)) == [(RUN, ""), ("mine", "")]
    assert edges(collector)["mine", BATCH] == edges(collector)[BATCH, RUN] == 1
    assert edges(collector)[ATTEMPT, CLI] == 2
    [lost] = [run for run in collector.named(RUN) if not run.parent]
    assert errors([lost]) == [co.JobLost.code] and lost.attributes["gen_ai.usage.cost"] > 0
    assert "the collectors key" not in str(files_of(model.home / "store"))


def test_the_mcp_server_traces_under_its_clients_span(model, repo, collector):
    model.when("hello").reply("Hello")
    code = """
        import asyncio, mcp
        argv = ["-m", "claude_orchestrator_mcp", "--toolsets", "local", "--roots", os.getcwd()]
        server = mcp.StdioServerParameters(command=sys.executable, args=argv, env=dict(os.environ))
        async def main():
            async with mcp.Client(server) as client:
                await client.call_tool("claude_run_local", {"prompt": "hello", "cwd": os.getcwd()})
        asyncio.run(main())
    """
    script(repo, EXPORTING, code)
    [run] = wait_until(lambda: collector.named(RUN))
    assert "claude_run_local" in collector.parent_of(run).name
    assert edges(collector)[ATTEMPT, CLI] == 1


def test_work_that_its_callers_exit_stops_leaves_no_orphan(model, repo, collector, tmp_path):
    model.when("hello").reply("Hello")
    code = f"""
        import time
        co.Batch.start(["hello"], verify="touch {tmp_path}/begun; sleep 100")
        while not os.path.exists("{tmp_path}/begun"):
            time.sleep(0.02)
    """
    script(repo, EXPORTING, code)
    assert roots(collector) == [(BATCH, "")] and collector.named(CLI)
    stopped = [span for name in (BATCH, RUN, CHECK) for span in collector.named(name)]
    assert errors(stopped) == [co.Cancelled.code] * 3
    batch, run, _ = (span.attributes for span in stopped)
    assert batch["claude_orchestrator.total_cost_usd"] == run["gen_ai.usage.cost"] > 0


def test_a_command_that_is_terminated_sends_its_spans(model, repo, collector):
    model.when("hello").reply("Hello")
    argv = [*COMMAND, "run", "hello", "--verify", "touch begun; sleep 100"]
    with subprocess.Popen(argv, cwd=repo) as command:
        wait_until((repo / "begun").exists)
        command.terminate()
    assert (command.returncode, roots(collector)) == (143, [(RUN, "")])
    assert errors(collector.named(RUN)) == [co.Cancelled.code] and not job_processes()


def test_a_pool_worker_and_a_reader_of_events_lose_no_span(model, repo, collector):
    model.when("hello").reply("Hello")
    code = """
        import multiprocessing
        def work():
            list(co.LocalRun.start("hello").events())
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    script(repo, PLAIN, code)
    assert roots(collector) == [(RUN, "")]


@pytest.mark.parametrize("provider", ["not installed", "sdk_tracer_provider"])
def test_variables_for_other_programs_cause_no_failure_and_no_noise(
    model, repo, collector, provider
):
    model.when("hello").reply("Hello")
    odd = {"OTEL_PYTHON_TRACER_PROVIDER": provider, "OTEL_TRACES_SAMPLER": "xray"}
    odd["OTEL_EXPORTER_OTLP_HEADERS"] = "Authorization: Bearer secret"
    argv = [sys.executable, "-c", PLAIN + "import opentelemetry.trace; co.run('hello')"]
    done = subprocess.run(argv, cwd=repo, env=os.environ | odd, capture_output=True, text=True)
    assert (done.returncode, done.stderr, roots(collector)) == (0, "", [(RUN, "")])


def test_a_detached_run_that_outlasts_the_provider_is_no_success(model, repo):
    model.when("hello").sleep(100)
    code = """
        provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
        co.LocalRun.start("hello", detach=True)
    """
    assert '"error.type": "UNFINISHED"' in script(repo, PROVIDER, code)
    co.LocalRun.list()[0].cancel()


@pytest.mark.parametrize(
    "head", [PLAIN, EXPORTING.replace("Batch", "Simple")], ids=["variables", "blocking provider"]
)
def test_a_collector_that_never_answers_holds_up_nothing(model, repo, collector, monkeypatch, head):
    model.when("hello").reply("Hello")
    collector.answering.clear()
    monkeypatch.delenv("CLAUDE_CODE_OTEL_SHUTDOWN_TIMEOUT_MS")
    monkeypatch.delenv("OTEL_BSP_EXPORT_TIMEOUT")
    # Whatever waited for an answer would outlast the test.
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1000000")
    code = """
        print(co.run_many(["hello"]).status)
        with co.LocalRun.start("hello", verify="sleep 100") as job:
            pass
        print(job.status)
    """
    assert script(repo, head, code).split() == ["done", "cancelled"]
    assert not job_processes()


def test_a_trace_that_is_not_sampled_has_no_span_of_ours_or_the_clis(
    model, repo, collector, monkeypatch
):
    model.when("hello").reply("Hello")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    assert script(repo, PLAIN, "print(co.run('hello').text)") == "Hello\n"
    assert collector.spans == []


@pytest.mark.parametrize("case", ["not configured", "only the API imported", "extra missing"])
def test_unused_it_imports_nothing_and_adds_no_variable(model, repo, collector, monkeypatch, case):
    model.when("hello").bash("touch made").reply("Hello")
    head = PLAIN + ("import opentelemetry.trace\n" if "API" in case else "")
    if case == "extra missing":
        # The same packages, less those of the extra.
        packages, others = os.path.dirname(os.path.dirname(pytest.__file__)), repo.parent / "others"
        others.mkdir()
        for name in set(os.listdir(packages)) - {"opentelemetry"}:
            (others / name).symlink_to(os.path.join(packages, name))
        head += f"sys.path[sys.path.index({packages!r})] = {str(others)!r}\n"
    else:
        monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    code = """
        import psutil
        def look(call):
            [keeper] = psutil.Process().children()
            print(*keeper.children()[0].environ().keys() - os.environ.keys())
            return True
        before = set(sys.modules)
        co.run("hello", shell=True, approve=look)
        assert not [name for name in set(sys.modules) - before if "opentelemetry" in name]
    """
    added = script(repo, head, code).split()
    assert not list(model.home.glob("store/jobs/*/steps.jsonl")) and collector.spans == []
    assert "CLAUDE_ORCHESTRATOR_JOB" in added
    assert not [name for name in added if any(w in name for w in ("OTEL", "TELEMETRY", "TRACE"))]
