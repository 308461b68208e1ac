"""The command and the MCP server reword the library's advice, and must keep up with its wording."""

import ast
import re

import pytest

import claude_orchestrator as co
from claude_orchestrator.batch.progress import resume_advice
from claude_orchestrator.commands.advice import _PHRASES, in_shell_terms
from claude_orchestrator.options import docstrings
from claude_orchestrator_mcp.errors import _IN_TERMS_OF_TOOLS, _RECOVERY
from tests.support import PROJECT

ID = "01234567-89ab-cdef-0123-456789abcdef"


def texts_in(node):
    """Each string that is no docstring, with an id for each value that it would be given."""
    match node:
        case ast.Expr(ast.Constant()):
            return
        case ast.Constant(str(text)):
            yield text
        case ast.JoinedStr(parts):
            yield "".join(p.value if isinstance(p, ast.Constant) else repr(ID) for p in parts)
    for child in ast.iter_child_nodes(node):
        yield from texts_in(child)


def texts_of(package, but):
    paths = set((PROJECT / package).rglob("*.py")) - {PROJECT / package / but}
    return {text for path in paths for text in texts_in(ast.parse(path.read_bytes()))}


def unmatched(patterns, texts):
    return [pattern for pattern in patterns if not any(map(re.compile(pattern).search, texts))]


@pytest.fixture(scope="module")
def messages():
    return texts_of("claude_orchestrator", but="commands/advice.py")


def test_each_phrase_that_the_command_rewords_is_in_use(messages):
    help_texts = docstrings(co.RunOptions).values()
    assert unmatched(_PHRASES, [*messages, *help_texts]) == []


def test_each_phrase_that_the_server_rewords_is_in_use(messages):
    assert unmatched(_IN_TERMS_OF_TOOLS, messages) == []


def test_each_code_that_the_server_has_advice_for_is_in_use(messages):
    assert _RECOVERY.keys() - messages - texts_of("claude_orchestrator_mcp", "errors.py") == set()


@pytest.mark.parametrize(
    ("advice", "reworded"),
    [
        (f"use resume={ID!r}.", f"use --resume {ID}."),
        (f"use Session.start(resume={ID!r}).", f"use `claude-orchestrator run --resume {ID}`."),
        (f"Conversation.start(resume={ID!r})", f"`claude-orchestrator run --resume {ID}`"),
    ],
)
def test_the_command_puts_no_flag_into_a_python_call(advice, reworded):
    assert in_shell_terms(advice) == reworded


@pytest.mark.parametrize("name", ["port", "it's", "'a' \"b\""])
def test_the_command_goes_on_with_a_batch_by_its_file(name):
    assert in_shell_terms(resume_advice(name)).endswith("To go on, run the batch file again.")
