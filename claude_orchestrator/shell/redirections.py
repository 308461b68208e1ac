"""Reading redirections and here-documents. None may write a file or open a connection."""

from __future__ import annotations

import re
from dataclasses import replace

from claude_orchestrator.shell.cursor import WORD_END, Cursor, HereDocument
from claude_orchestrator.shell.expansions import read_quoted, read_word
from claude_orchestrator.shell.words import Need, Word, refusal, without_places

_OPERATOR = rf"<<<|<<-?|[<>]&-{WORD_END}|[<>]&|>[>|]|[<>](?!\()"
_DELIMITER = rf"""(?:(\\?)([\w.-]+)|(['"])(\w[\w .-]*)\3){WORD_END}"""
CONNECTIONS = ("/dev/tcp/", "/dev/udp/")
_HARMLESS_TARGETS = ("/dev/null", "/dev/stdout", "/dev/stderr")


def read_redirection(cursor: Cursor) -> str | None:
    """Read a redirection if one comes next, and return its operator."""
    found = cursor.token(rf"([0-9]*+)({_OPERATOR})|()(&>>?)")
    if not found:
        return None
    descriptor, operator = found[1] or "", found[2] or found[4]
    if len(descriptor) > 3:
        raise refusal(found[0], "it is no descriptor. Put a space between them.")
    # `>/dev/stdout` opens for writing whatever stdout is, so only stdin may ever be a file.
    if operator.startswith("<") and "&" not in operator and descriptor.strip("0"):
        raise refusal(found[0], "a file could be written through it. Use a plain `<`.")
    if operator.startswith("&"):
        cursor.require_bash(operator)
    if operator in ("<<", "<<-"):
        _open_document(cursor, operator)
    elif operator == "<<<":
        read_word(cursor)
    elif operator == "<":
        _read_input_file(cursor)
    elif not operator.endswith("-"):
        _check_target(operator, read_word(cursor))
    return operator


def _read_input_file(cursor: Cursor) -> None:
    word = read_word(cursor)
    if word.start.startswith(CONNECTIONS):
        raise refusal(
            f"< {word.source}", "it opens a network connection. List a program that does so."
        )
    if not word.literal:
        reason = (
            "after `<`, its value could open a network connection. Write the file out, begin it "
            "with ./ inside double quotes, or pipe from `cat`."
        )
        cursor.steps.append(Need("no connection", word, reason))


def _check_target(operator: str, target: Word) -> None:
    shown = f"{operator} {target.source}"
    if operator.endswith("&"):
        if not re.fullmatch(r"[0-9]+", target.source):
            raise refusal(shown, "only a descriptor's number may follow, as in 2>&1.")
        # Bash keeps its own copies of stdin from 10 upwards.
        if not re.fullmatch(r"0*[1-9]", target.source):
            raise refusal(shown, "a file could be written through a copy of stdin. Use 1 to 9.")
    elif target.value not in _HARMLESS_TARGETS:
        is_pipe = target.source.startswith(">(") and target.shape == "relative"
        if not is_pipe:
            raise refusal(
                shown, "it writes a file. Read the result's stdout, or list and use `tee`."
            )


def _open_document(cursor: Cursor, operator: str) -> None:
    found = cursor.token(_DELIMITER)
    if not found:
        raise cursor.refusal("a here-document's delimiter must be a plain word. Use <<'EOF'.")
    is_quoted = found[1] or found[3]
    cursor.documents.append(HereDocument(found[2] or found[4], not is_quoted, operator == "<<-"))


def skip_lines(cursor: Cursor) -> None:
    """Pass empty lines and comments, and the here-documents that begin after a line's end."""
    while cursor.token(r"\n"):
        read_documents(cursor)


def read_documents(cursor: Cursor) -> None:
    for document in cursor.documents[cursor.documents_read :]:
        body = _read_body(cursor, document)
        if document.expands:
            # The body need not belong to the loop that it stands in.
            inner = replace(cursor.inner(body), steps=[], loop_variables=())
            read_quoted(inner, "")
            cursor.steps += without_places(inner.steps)
    cursor.documents_read = len(cursor.documents)


def _read_body(cursor: Cursor, document: HereDocument) -> str:
    lines: list[str] = []
    while found := cursor.take(r"(?!\Z)([^\n]*+)\n?"):
        line = found[1].lstrip("\t") if document.strips_tabs else found[1]
        if line == document.delimiter:
            return "".join(lines)
        # Inside a substitution, bash also ends it at `EOF)`. It drops \1 and \177 at times.
        may_end = cursor.is_inner and line.startswith(document.delimiter) and ")" in line
        if may_end or re.search("[\1\177]", line):
            raise refusal(
                line,
                "it is unclear whether the here-document ends here. Give it a delimiter that "
                "begins no other line, on a line of its own, and no control characters.",
            )
        if (document.expands or cursor.is_inner) and line.endswith("\\"):
            raise refusal(line, "the backslash may join two lines. Write them as one line.")
        lines.append(line + "\n")
    raise refusal(
        f"<<{document.delimiter}",
        "the here-document does not end. Add its delimiter on a line of its own.",
    )
