"""What the tools promise to their callers."""

import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from claude_orchestrator import list_jobs
from tests.mcp_adapter.clients import error_in
from tests.support import PROJECT

pytestmark = pytest.mark.wiring

PINNED = Path(__file__).with_name("contract.json")


@pytest.fixture
def tools(serve):
    return serve("--toolsets", "all").tools()


def fields(schema, prefix=""):
    """The path of every field, nested ones included."""
    inner = [*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")]
    found = [path for part in inner if isinstance(part, dict) for path in fields(part, prefix)]
    for name, field in schema.get("properties", {}).items():
        found += [prefix + name, *fields(field, f"{prefix}{name}.")]
    return found


def contract(tool):
    required = tool.input_schema.get("required", ())
    arguments = [name + "*" * (name in required) for name in fields(tool.input_schema)]
    return {"arguments": " ".join(arguments), "output": " ".join(fields(tool.output_schema))}


def test_names_arguments_and_fields_are_as_promised(tools):
    """Callers' prompts rely on these. Add to contract.json freely; take nothing from it."""
    assert {name: contract(tool) for name, tool in tools.items()} == json.loads(PINNED.read_text())


def test_every_tool_explains_itself(tools):
    manual = (PROJECT / "docs" / "mcp.md").read_text()
    for name, tool in tools.items():
        assert 150 < len(tool.description) < 1000 and f"`{name}`" in manual, name
        assert tool.annotations.read_only_hint is not None and tool.title
        assert tool.input_schema["additionalProperties"] is False
        assert tool.meta == {"anthropic/maxResultSizeChars": 500_000}
        for argument, schema in tool.input_schema["properties"].items():
            assert schema.get("description"), (name, argument)
        for schema in (tool.input_schema, tool.output_schema):
            jsonschema.Draft202012Validator.check_schema(schema)
            assert "$ref" not in json.dumps(schema) and '"default": null' not in json.dumps(schema)
    assert "deny this tool to subagents" in tools["self_claude"].description


def test_shell_and_self_must_be_asked_for(serve, tools):
    mcp = serve()
    assert tools.keys() - mcp.tools().keys() == {"run_bash", "self_claude"}
    assert mcp.error("run_bash", command="true")["code"] == "TOOLSET_DISABLED"
    assert mcp.error("no_such_tool")["code"] == "UNKNOWN_TOOL"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"max_turn": 1}, "Did you mean `max_turns`?"),
        ({"cwd": "repo"}, "absolute path"),
        ({"cwd": "/tmp/a\0b"}, "absolute path"),
        ({"prompt": " \n"}, "white space"),
        ({"prompt": "x" * 100_001}, "at most 100000"),
        ({"permission_mode": "bypassPermissions"}, "'acceptEdits'"),
        ({"model": "--flag"}, "`model`"),
        ({"timeout_s": 0}, "`timeout_s`"),
    ],
)
def test_a_bad_argument_is_named(mcp, repo, arguments, words):
    error = mcp.error("claude_run_local", **{"cwd": str(repo), "prompt": "Go"} | arguments)
    assert error["code"] == "INVALID_ARGUMENT" and words in error["message"]
    assert len(error["message"]) < 500 and list_jobs() == []


def test_any_arguments_get_a_coded_error(serve, tmp_path, monkeypatch):
    """With no CLI nothing can start, so each call must be refused for a reason of its own."""
    monkeypatch.setenv("CLAUDE_BIN", "/no/such/claude")
    mcp = serve("--roots", tmp_path)
    tools = [tool for tool in mcp.tools().values() if tool.input_schema.get("required")]
    job_id, texts = "job_" + "0" * 24, st.text(max_size=8)
    odd = st.none() | st.booleans() | st.integers() | texts | st.lists(texts, max_size=2)
    fitting = {"cwd": str(tmp_path), "interactive_id": job_id, "job_id": job_id, "session": job_id}
    fitting |= {"job_ids": [job_id], "tasks": [{"prompt": "text"}]}

    @settings(max_examples=150)
    @given(st.data())
    def check(data):
        tool = data.draw(st.sampled_from(tools))
        usual = {name: fitting.get(name, "text") for name in tool.input_schema["required"]}
        names = st.sampled_from(list(tool.input_schema["properties"]))
        changed = data.draw(st.dictionaries(names, odd, max_size=2))
        result = mcp.begin(tool.name, **usual | changed).result()
        assert not result.is_error or error_in(result)["code"] != "INTERNAL_ERROR"

    check()


def test_null_stands_for_an_omitted_argument(serve, repo):
    mcp = serve("--toolsets", "all", "--roots", repo)
    # A client may check its call against the schema before it sends it.
    jsonschema.validate({"command": "true", "cwd": None}, mcp.tools()["run_bash"].input_schema)
    assert mcp.call("run_bash", command="true", cwd=None, timeout=None)["timeout"] == 40
    assert mcp.call("claude_list_jobs", kind=None, limit=None, offset=None)["jobs"] == []
    assert mcp.error("run_bash", command=None)["message"] == "`command` is required."
    assert "no argument `timeuot`" in mcp.error("run_bash", command="true", timeuot=None)["message"]
