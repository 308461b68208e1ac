"""Whatever arrives, in whatever pieces, gives a value or a typed error."""

import contextlib
import json
import pprint

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import claude_orchestrator as co
from claude_orchestrator.claude.options.schema import cli_schema
from claude_orchestrator.claude.start.settings import user_settings, variables_of
from claude_orchestrator.claude.stream.events import typed_event
from claude_orchestrator.claude.stream.turn import Turn, hopeless_retry, turn_failure
from claude_orchestrator.display.lines import describe
from claude_orchestrator.text import LineSplitter, Tail, one_line, parse_line, printable
from claude_orchestrator.workspace.branches import ref_word
from tests.claude.any_json import json_objects, json_values
from tests.support import git

CHUNKS = st.lists(st.binary(min_size=1) | st.just(b"\n"))
KEYS = """type subtype message content text event delta result errors is_error session_id model
model_usage_since_last_result costUSD rate_limit_info status resetsAt permission_denials name input
id tool_use tool_result tool_use_id tool_name text_delta attempt error_status retry_delay_ms array
usage api_error_status num_turns env permissions deny properties items prefixItems $ref $defs
object"""
JSON, OBJECTS = json_values(KEYS.split()), json_objects(KEYS.split())
TYPES = [
    "system",
    "assistant",
    "user",
    "result",
    "stream_event",
    "rate_limit_event",
    "orchestrator",
]
SUBTYPES = [
    "init",
    "success",
    "api_retry",
    "permission_denied",
    "attempt",
    "command",
    "task_started",
]
EVENTS = st.builds(
    lambda fields, kind, subtype: {**fields, "type": kind, "subtype": subtype},
    OBJECTS,
    st.sampled_from(TYPES),
    st.sampled_from(SUBTYPES),
)
_LIMIT = {"status": "rejected", "resetsAt": 1, "utilization": 1, "rateLimitType": "five_hour"}
_RETRY = {"attempt": 1, "error_status": 401, "error": "x", "retry_delay_ms": 1}
_FAILED = {"is_error": True, "errors": ["x"], "result": "x", "api_error_status": 429}
_CALL = {"name": "Write", "input": {"file_path": "x"}, "id": "1"}
# Those that a plain run does not give.
RARE_EVENTS = [
    {"type": "rate_limit_event", "rate_limit_info": _LIMIT},
    {"type": "system", "subtype": "api_retry", **_RETRY},
    {"type": "result", "subtype": "error_during_execution", **_FAILED},
    {"type": "orchestrator", "subtype": "steer", "id": "1", "text": "x"},
    {"type": "orchestrator", "subtype": "pending", "call": _CALL},
    {"type": "orchestrator", "subtype": "answered", "call_id": "1", "allowed": True},
]
ODD_VALUES = [None, True, -1, 10**400, float("nan"), "", "\x1b[2J", [], [1], {}, {"text": 1}]


@given(CHUNKS)
def test_lines_and_tails_do_not_depend_on_the_chunking(chunks):
    splitter, tail, whole = LineSplitter(), Tail(10), b"".join(chunks)
    lines = [line for chunk in [*chunks, b""] for line in splitter.feed(chunk)]
    assert lines == (whole.removesuffix(b"\n").split(b"\n") if whole else [])
    assert all(isinstance(parse_line(line), dict) for line in lines)
    for chunk in chunks:
        tail.add(chunk)
    assert tail.text().endswith(whole[-10:].decode(errors="replace"))


def reshaped(value):
    """Every copy of the value in which one part is missing or odd."""
    yield from ODD_VALUES
    if isinstance(value, dict):
        for key, part in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from ({**value, key: changed} for changed in reshaped(part))
    elif isinstance(value, list) and value:
        yield from ([changed, *value[1:]] for changed in reshaped(value[0]))


def assert_handled(events):
    turn = Turn()
    for raw in events:
        turn.add(raw)
        event = typed_event(1, raw)
        assert event.raw is raw
        assert "\x1b" not in (describe(event) or "") + (describe(event, whole=True) or "")
        assert isinstance(hopeless_retry(raw), co.ApiError | None)
    assert isinstance(turn_failure(turn, 0, ""), co.OrchestratorError | None)
    assert turn.cost_usd is None or turn.cost_usd >= 0


@pytest.mark.wiring
def test_the_events_of_a_run_are_handled_however_a_later_cli_reshapes_them(repo, model):
    model.when("hi").read("a.txt").read(str(repo.parent / "outside")).reply("ok")
    events = []
    co.run("hi", cwd=repo, verify="true", on_event=events.append)
    samples = [e.raw for e in events if not isinstance(e, co.UnknownEvent)] + RARE_EVENTS
    kinds = {type(typed_event(1, raw)) for raw in samples}
    assert set(co.Event.__subclasses__()) - kinds == {co.UnknownEvent}
    for sample in samples:
        for raw in reshaped(sample):
            if isinstance(raw, dict):
                assert_handled([raw])
                assert_handled([raw, samples[-1]])


@settings(max_examples=300)
@given(st.lists(EVENTS | OBJECTS, max_size=4))
def test_any_events_are_handled(events):
    assert_handled(events)


@pytest.mark.parametrize("depth", [241, 500, 900])
def test_an_event_that_is_too_deep_to_show_keeps_all_but_the_deep_part(depth):
    raw = parse_line(b'{"type": "result", "deep": %b}' % (b"[" * depth + b"]" * depth))
    assert raw["type"] == "result" and "deeply" in pprint.pformat(raw)
    allowed = b'{"deep": %b}' % (b"[" * 210 + b"]" * 210)
    assert parse_line(allowed) == json.loads(allowed)


def test_a_number_that_json_cannot_hold_is_none():
    assert parse_line(b'{"n": [NaN, -Infinity, 1e999, 0.5]}') == {"n": [None, None, None, 0.5]}


def test_what_reaches_the_caller_has_the_types_that_are_promised():
    denial = {"tool_name": None, "tool_input": "x", "tool_use_id": False}
    turn, failed = Turn(), {"type": "result", "is_error": True, "api_error_status": "x"}
    turn.add({**failed, "permission_denials": [denial], "num_turns": True})
    assert turn.denials == [{"tool_name": "", "tool_input": {}, "tool_use_id": None}]
    assert (turn_failure(turn, 0, "").status, turn.num_turns) == (None, 0)
    retry = {"type": "system", "subtype": "api_retry", **_RETRY, "attempt": True}
    assert isinstance(typed_event(1, retry), co.UnknownEvent)
    assert co.RateLimit.from_info({**_LIMIT, "utilization": True}).utilization is None


@pytest.mark.parametrize("reference", ["#/$defs/none", "#/anyOf/2", "other.json", "file:///x.json"])
def test_a_reference_must_name_a_part_of_the_schema(reference):
    def schema(target):
        choices = [{"type": "null"}, {"not": {"$ref": target}}]
        return {"anyOf": choices, "$defs": {"a/b c": {"type": "integer"}}}

    assert cli_schema(schema("#/anyOf/0")) and cli_schema(schema("#/$defs/a~1b%20c"))
    with pytest.raises(co.InvalidInput, match="names no part of this schema"):
        cli_schema(schema(reference))


@given(OBJECTS)
def test_any_dict_is_a_schema_or_is_refused(schema):
    with contextlib.suppress(co.InvalidInput):
        assert cli_schema(schema)["type"] == "object"


@given(content=st.binary() | JSON.map(lambda data: json.dumps(data).encode()))
def test_any_settings_file_is_read_or_is_refused(tmp_path, content):
    (tmp_path / "settings.json").write_bytes(content)
    with contextlib.suppress(co.InvalidInput):
        variables = variables_of(user_settings({"CLAUDE_CONFIG_DIR": str(tmp_path)}))
        assert all(isinstance(value, str) for value in variables.values())


@given(st.text(st.characters()))
def test_any_text_becomes_harmless_on_a_terminal(text):
    assert not set(printable(text)) & set("\x1b\x07\x08\r\x9b\u202e")
    assert len(one_line(text, 20)) <= 20 and "\n" not in one_line(text)


@settings(max_examples=40)
@given(name=st.text(st.characters()))
def test_any_name_gives_a_valid_branch(tmp_path, name):
    assert git(tmp_path, "check-ref-format", "--branch", ref_word(name, name)) == ref_word(
        name, name
    )
