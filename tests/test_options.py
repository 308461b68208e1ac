"""Each option is declared once. Run this module to write the manual's tables afresh."""

import re
from typing import Literal, TypedDict

import pydantic
import pytest

import claude_orchestrator as co
from claude_orchestrator.claude.options.schema import cli_schema
from claude_orchestrator.claude.options.shared import ClaudeOptions
from claude_orchestrator.cloud.start import CloudConfig
from claude_orchestrator.headless.options import RunConfig, for_store, inherited, run_config
from claude_orchestrator.interactive.options import SessionConfig, session_config
from claude_orchestrator.options import docstrings
from tests.support import PROJECT

TABLES = {
    "runs.md": [ClaudeOptions, co.RunOptions],
    "conversations.md": [co.ConversationOptions],
    "sessions.md": [co.SessionOptions],
    "batches.md": [co.BatchOptions],
    "pull-requests.md": [co.PublishOptions],
    "cloud.md": [co.CloudOptions],
}
TABLE = re.compile(r"^\| Option \|.*\n(\|.*\n)+", re.MULTILINE)


def with_fresh_table(page):
    rows = (f"| `{n}` | {text} |\n" for d in TABLES[page] for n, text in docstrings(d).items())
    table = "| Option | Meaning |\n|---|---|\n" + "".join(rows)
    text, count = TABLE.subn(lambda _: table, (PROJECT / "docs" / page).read_text(), count=1)
    assert count == 1
    return text


@pytest.mark.parametrize("page", TABLES)
def test_the_manual_says_what_the_declarations_do(page):
    assert (PROJECT / "docs" / page).read_text() == with_fresh_table(page)


@pytest.mark.parametrize("declared", [d for page in TABLES.values() for d in page])
def test_every_option_has_a_docstring(declared):
    bases = [d for page in TABLES.values() for d in page if d is not declared]
    bases = [d for d in bases if d.__annotations__.keys() < declared.__annotations__.keys()]
    own = set(declared.__annotations__).difference(*(d.__annotations__ for d in bases))
    assert own <= docstrings(declared).keys()


@pytest.mark.parametrize(
    ("declared", "config"),
    [
        (co.RunOptions, RunConfig),
        (co.SessionOptions, SessionConfig),
        (co.CloudOptions, CloudConfig),
    ],
)
def test_a_config_has_a_field_for_each_option(declared, config):
    derived = {"given", "parts", "loop", "only_if"}
    assert set(config._fields) - derived == set(declared.__annotations__)


def test_a_config_is_frozen_and_apart_from_what_the_caller_keeps():
    rules, metadata = ["Edit"], {"tags": ["a"]}
    config = run_config("hi", {"allowed_tools": rules, "metadata": metadata})
    rules.append("Bash"), metadata["tags"].append("b")
    assert (config.allowed_tools, config.metadata) == (("Edit",), {"tags": ["a"]})
    with pytest.raises(AttributeError):
        config.shell = True


def test_none_means_no_limit_or_else_the_default():
    assert (run_config("hi", {}).timeout, session_config({}).start_timeout) == (3600, 60)
    config = run_config("hi", {"timeout": None, "env": None, "verify": None, "tools": None})
    assert (config.timeout, config.env, config.verify, config.tools) == (None, {}, (), None)


@pytest.mark.parametrize(
    ("options", "mode", "worktree", "may_write"),
    [
        ({}, "dontAsk", False, False),
        ({"approve": bool}, "manual", False, True),
        ({"role": "implementer"}, "acceptEdits", True, True),
        ({"role": "reviewer", "worktree": True}, "dontAsk", True, False),
        ({"allowed_tools": ["Edit(src/**)"]}, "dontAsk", False, True),
    ],
)
def test_what_options_imply(options, mode, worktree, may_write):
    config = run_config("hi", options)
    assert (config.permission_mode, config.worktree, config.may_write) == (
        mode,
        worktree,
        may_write,
    )


def test_a_follow_up_inherits_what_was_chosen_and_not_what_it_implied():
    first = run_config("hi", {"approve": bool, "verify": "true", "model": "opus"})
    second = run_config("more", inherited(first.given, {"approve": None}))
    assert (second.permission_mode, second.verify, second.model) == ("dontAsk", (), "opus")


def test_callables_and_secrets_are_stored_only_by_name():
    servers = {"s": {"url": "http://127.0.0.1", "headers": {"Authorization": "secret"}}}
    options = {"approve": bool, "on_event": print, "env": {"A": "secret"}, "mcp_servers": servers}
    stored = for_store(run_config("hi", {"cwd": "/", **options}).given)
    assert stored.values == {"cwd": "/", "env": {}}
    assert (stored.withheld, stored.variables) == (["approve", "mcp_servers"], ["A"])


def nested(depth, wrap=lambda inner: {"items": inner}):
    data = {}
    for _ in range(depth):
        data = wrap(data)
    return data


LOOP = {}
LOOP["items"] = LOOP
UNBOUNDED = {
    "deep": nested(500),
    "very deep": nested(100_000),
    "doubling": nested(60, lambda inner: {"anyOf": [inner, inner]}),
    "loop": LOOP,
    "wide": {"properties": {f"field_number_{n}": {"type": "string"} for n in range(100_000)}},
}


@pytest.mark.parametrize("name", UNBOUNDED)
@pytest.mark.parametrize(
    "start",
    [
        lambda data: co.run("hi", metadata=data),
        lambda data: co.run("hi", output=data),
        lambda data: co.run("hi", mcp_servers={"s": {"command": "true", "more": data}}),
        lambda data: co.run("hi", model=data),
        lambda data: co.Session.start(metadata=data),
        lambda data: co.run_many(["hi"], metadata=data),
        lambda data: co.run_many(data),
    ],
)
def test_data_that_is_too_deep_or_large_is_refused(start, name):
    with pytest.raises(co.InvalidInput):
        start(UNBOUNDED[name])
    assert co.list_jobs() == []


@pytest.mark.parametrize("count", [5_000, 45_000])
def test_a_schema_that_is_too_large_is_refused_before_it_is_validated(count):
    # Validation, which is the slow step, would name the bad type.
    properties = {f"p{n}": {"type": "no such type"} for n in range(count)}
    with pytest.raises(co.InvalidInput, match=r"limit.* \d+,000"):
        cli_schema({"type": "object", "properties": properties})


@pytest.mark.parametrize("key", ["type", "required"])
def test_a_schema_with_many_wrong_names_is_refused_before_it_is_validated(key):
    with pytest.raises(co.InvalidInput, match="must list strings"):
        cli_schema({"properties": {"a": {key: [{"n": n} for n in range(5000)]}}})


def test_a_reference_is_checked_only_where_it_is_one():
    nowhere = {"$ref": "other.json"}
    assert cli_schema({"type": "object", "examples": [nowhere]})["examples"] == [nowhere]
    with pytest.raises(co.InvalidInput, match="names no part"):
        cli_schema({"type": "object", "properties": {"default": nowhere}})


def wide(count):
    return TypedDict("Wide", {f"f{n}": str for n in range(count)})


@pytest.mark.parametrize(
    "output",
    [
        lambda: wide(6000),
        lambda: list[TypedDict("Outer", {"inner": wide(6000) | None})],
        lambda: type(
            "Child", (type("Parent", (), {"__annotations__": wide(6000).__annotations__}),), {}
        ),
        lambda: Literal[tuple(range(40_000))],
    ],
)
def test_a_type_that_is_too_wide_is_refused_before_its_schema_is_made(output):
    with pytest.raises(co.InvalidInput, match="too many fields or choices"):
        cli_schema(output())


def test_a_type_of_many_small_models_is_taken():
    parts = {f"m{n}": (pydantic.create_model(f"M{n}", x=(int, ...)), ...) for n in range(300)}
    assert len(cli_schema(pydantic.create_model("Whole", **parts))["$defs"]) == 300


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"env": dict.fromkeys(range(200_000))}, "100,000 items"),
        (lambda: {"max_turns": 10**5000}, "max_turns"),
        (lambda: {"allowed_tools": ["Read(" + ")" * 400_000 + "x"]}, "not a tool rule"),
    ],
)
def test_other_huge_input_is_refused(options, message):
    with pytest.raises(co.InvalidInput, match=message):
        co.run("hi", **options())


@pytest.mark.wiring
def test_the_deepest_metadata_that_is_taken_works_throughout(model, repo):
    model.when("hi").reply("ok")
    deepest = nested(200)
    with pytest.raises(co.InvalidInput, match="200 deep"):
        co.run("hi", cwd=repo, metadata=nested(201))
    batch = co.run_many(["hi"], cwd=repo, metadata=deepest, progress=False, on_outcome=repr)
    assert batch[0].result.follow_up("hi").metadata == deepest and batch.to_dicts()


if __name__ == "__main__":
    for page in TABLES:
        (PROJECT / "docs" / page).write_text(with_fresh_table(page))
