"""Lines from the CLI or its transcript: each gives an event, and together they give a result."""

import functools
import json
import typing

import claude_orchestrator as co
from claude_orchestrator.checking import fits
from claude_orchestrator.claude.stream import transcript
from claude_orchestrator.claude.stream.events import typed_event
from claude_orchestrator.claude.stream.turn import (
    Turn,
    compaction_failure,
    failed_start,
    hopeless_retry,
    turn_failure,
)
from claude_orchestrator.display.lines import describe
from claude_orchestrator.headless.attempts import result_record
from claude_orchestrator.headless.result import result_from
from claude_orchestrator.headless.spec import ResultRecord, RunSpec
from claude_orchestrator.jobs.state import StoredError
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.records import from_json
from claude_orchestrator.text import parse_line
from tests.claude.test_parsers import RARE_EVENTS
from tests.fuzz.mutation import mutate_json
from tests.fuzz.samples import STORE, traced

MOST_BYTES = 20_000
_hints = functools.cache(typing.get_type_hints)
_RUN = JobFolder(STORE / "jobs/job_06637462f1d9d67842fc434a")
_SPEC = _RUN.read("spec", RunSpec)
_ENTRY_READERS = (
    *(transcript.written_at, transcript.is_prompt, transcript.is_reply, transcript.ends_turn),
    *(transcript.hook_refusal, transcript.is_compaction, transcript.command_output),
    *(transcript.is_denial, transcript.is_notification),
)
_CALL = {"tool_name": "Write", "tool_input": {"file_path": "x"}, "tool_use_id": "1"}
_SERVERS = {"mcp_servers": [{"name": "server", "status": "connected"}], "mcp_server_errors": [{}]}
_OTHER_EVENTS = [
    {"type": "result", "subtype": "success", "result": "x", "permission_denials": [_CALL]},
    {
        "type": "result",
        "is_error": True,
        "subtype": "error_max_turns",
        "usage": {"input_tokens": 1},
    },
    {
        "type": "result",
        "is_error": True,
        "api_error_status": 429,
        "api_error": "usage_limit_reached",
    },
    {"type": "result", "is_error": True, "startup_failure_reason": "resume_target_not_found"},
    {"type": "system", "subtype": "init", **_SERVERS, "plugin_errors": [{"plugin": "inline"}]},
    {"type": "system", "subtype": "permission_denied", "tool_name": "Write", "message": "No"},
    {"type": "system", "subtype": "task_started", "task_id": "1"},
    {"type": "system", "subtype": "task_notification", "task_id": "1"},
    {"type": "system", "subtype": "status", "permissionMode": "plan"},
    {"type": "command_lifecycle", "state": "completed", "command_uuid": "1"},
    {"type": "orchestrator", "subtype": "restored", "paths": ["x"], "stored_at": 1.5},
]


def seeds():
    runs = [path.read_bytes().splitlines() for path in sorted(STORE.glob("jobs/*/events.jsonl"))]
    others = [*RARE_EVENTS, *_OTHER_EVENTS, *traced("EntrySeen", "entry")]
    single = [line for run in runs for line in run] + [json.dumps(e).encode() for e in others]
    return [b"\n".join(run) for run in runs if run] + single


def mutate(data, other, chance, mutate_bytes):
    lines, borrowed = data.split(b"\n"), chance.choice(other.split(b"\n"))
    place = chance.randrange(len(lines))
    match chance.randrange(10):
        case 0:
            lines.insert(place + chance.randrange(2), borrowed)
        case 1:
            del lines[place]
        case _:
            lines[place] = mutate_json(lines[place], borrowed, chance, mutate_bytes)
    return b"\n".join(lines)


def check(data):
    turn = Turn()
    for raw in map(parse_line, data.split(b"\n")):
        turn.add(raw)
        _check_event(typed_event(1, raw))
        _check_error(hopeless_retry(raw) or failed_start(raw, ["server"]))
        for read in _ENTRY_READERS:
            read(raw)
    _check_error(turn_failure(turn, 0, ""))
    _check_error(compaction_failure(turn, 0, ""))
    # The keeper stores the record, and the caller must not find it damaged.
    record = from_json(ResultRecord, _stored(result_record(_SPEC, turn, 1)))
    result = result_from(record, JobFolder.of("none"), None)
    assert result.cost_usd is None or result.cost_usd >= 0
    for part in filter(None, (result.usage, result.rate_limit, *result.permission_denials)):
        _check_fields(part)
    assert "\x1b" not in repr(result)
    result._repr_html_().encode()
    _check_is_json(result.to_dict())


def _check_event(event):
    _check_fields(event)
    _check_is_json(event.to_dict())
    assert "\x1b" not in f"{describe(event)} {describe(event, whole=True)}"


def _check_error(error):
    if error:
        rebuilt = from_json(StoredError, _stored(StoredError.of(error))).rebuilt()
        assert (type(rebuilt), str(rebuilt)) == (type(error), str(error))
        _check_is_json(rebuilt.to_dict())
        if isinstance(rebuilt, co.ApiError):
            assert fits(rebuilt.status, int | None)


def _check_fields(value):
    for name, hint in _hints(type(value)).items():
        assert fits(getattr(value, name), hint), name


def _check_is_json(data):
    """It goes to `--json` and to MCP clients, which take neither NaN nor half a character."""
    json.dumps(data, allow_nan=False, ensure_ascii=False).encode()


def _stored(record):
    return json.loads(json.dumps(record, default=vars))
