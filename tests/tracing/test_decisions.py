"""When tracing is on, and what is made of stored records."""

import json

import pytest

from claude_orchestrator import Cancelled, LocalRun, VerifyFailed
from claude_orchestrator.headless.spec import ResultRecord
from claude_orchestrator.headless.tracing import cli_variables, describe_run
from claude_orchestrator.jobs.steps import Steps, read_steps
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.tokens import secret_names
from claude_orchestrator.tracing import switch
from claude_orchestrator.tracing.facts import Trace
from tests.support import format_1_store

# Nothing here starts an exporter.
ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.invalid"}
JOB = Trace(traceparent=f"00-{'a' * 32}-{'b' * 16}-01")


@pytest.mark.parametrize(
    ("env", "is_on"),
    [
        ({}, False),
        ({"OTEL_SERVICE_NAME": "mine", "TRACEPARENT": JOB.traceparent}, False),
        ({"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "http://collector.invalid"}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": " "}, False),
        (ENDPOINT, True),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://collector.invalid"}, True),
        ({"OTEL_TRACES_EXPORTER": "console, OTLP"}, True),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": ""}, True),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, False),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "True"}, False),
    ],
)
def test_the_standard_variables_switch_it_on(monkeypatch, env, is_on):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert switch.is_on() == bool(cli_variables(env)) == is_on


def test_the_cli_keeps_what_the_user_chose_but_for_the_console(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp")
    inherited = {"OTEL_TRACES_EXPORTER": "console,otlp", "OTEL_LOGS_EXPORTER": "console"}
    added = cli_variables(inherited)
    assert (added["OTEL_TRACES_EXPORTER"], added["OTEL_LOGS_EXPORTER"]) == ("otlp", "none")
    assert cli_variables(ENDPOINT | {"OTEL_LOGS_EXPORTER": "otlp"})["OTEL_LOGS_EXPORTER"] == "otlp"
    chosen = ENDPOINT | {
        "CLAUDE_CODE_ENABLE_TELEMETRY": "0",
        "CLAUDE_CODE_OTEL_SHUTDOWN_TIMEOUT_MS": "9000",
        "OTEL_METRICS_EXPORTER": "otlp",
    }
    assert not cli_variables(chosen).keys() & chosen.keys()


def test_the_headers_are_secrets():
    headers = {f"OTEL_EXPORTER_OTLP_{part}HEADERS": "key=1" for part in ("", "TRACES_")}
    assert secret_names(ENDPOINT | headers) == sorted(headers)
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "a=1,key=secret1234567890", "COPY": "secret1234567890"}
    env["OTEL_INSTRUMENTATION_HTTP_CAPTURE_HEADERS_SERVER_REQUEST"] = "content-type"
    assert secret_names(env) == ["COPY", "OTEL_EXPORTER_OTLP_HEADERS"]


def test_steps_outlast_a_crash_and_keep_no_message(tmp_path):
    folder = JobFolder(tmp_path)
    steps = Steps(folder, JOB)
    with steps.checking("make") as check:
        assert steps.current == check.trace != JOB
        check.end(VerifyFailed("the prompt"))
    with pytest.raises(Cancelled), steps.taking("attempt"):
        raise Cancelled("the prompt")
    with folder.steps.open("a") as file:
        file.write('\n{"name": "cut sh')
    steps.begin("attempt")
    ends = [(step.error, bool(step.ended_at)) for step in read_steps(folder)]
    assert ends == [(VerifyFailed.code, True), (Cancelled.code, True), (None, False)]
    assert steps.current == JOB and "the prompt" not in folder.steps.read_text()


def test_an_untraced_job_writes_no_step(tmp_path):
    folder = JobFolder(tmp_path)
    steps = Steps(folder, None)
    with steps.taking("attempt"):
        assert steps.variables() == {}
    assert not folder.steps.exists()


def test_cached_tokens_count_as_input(repo, tmp_path, monkeypatch):
    format_1_store(repo, tmp_path, monkeypatch)
    run = next(run for run in LocalRun.list() if run.status == "done")
    folder = JobFolder.of(run.job_id)
    usage = {"input_tokens": 1, "output_tokens": 2}
    usage |= {"cache_read_input_tokens": 30, "cache_creation_input_tokens": 400}
    folder.write("result", folder.read("result", ResultRecord).replace(usage=usage))
    ending = describe_run(folder)
    names = ("input", "output", "cache_read.input", "cache_write.input")
    assert [ending.attributes[f"gen_ai.usage.{name}_tokens"] for name in names] == [431, 2, 30, 400]
    [message] = json.loads(ending.content["gen_ai.input.messages"])
    assert message == {"role": "user", "parts": [{"type": "text", "content": run.prompt}]}
