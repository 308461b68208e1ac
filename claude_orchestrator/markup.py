"""Pieces of HTML for notebooks and reports. All text goes in through `escaped`."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence

from claude_orchestrator.text import printable

_MOST_CHARACTERS = 100_000
# Translucent, so that they work on light and on dark pages alike.
_GREEN, _RED, _BLUE, _GREY = "#2ea04340", "#f8514940", "#388bfd40", "#8b949e40"
_STATUS_TINTS = {
    **dict.fromkeys(("done", "applied", "redone", "merged", "passed", "pushed"), _GREEN),
    **dict.fromkeys(("failed", "conflict", "broken", "missing", "not opened"), _RED),
    **dict.fromkeys(("running", "starting", "open"), _BLUE),
}
_LINE_TINTS = {"+": _GREEN, "-": _RED, "@": _BLUE}
_CELL = "text-align:left;padding:2px 12px 2px 0;vertical-align:top"
# These classes keep Jupyter from setting the text between two dollar signs as mathematics.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


class Html(str):
    """Text that is already markup."""


def escaped(text: object) -> Html:
    return text if isinstance(text, Html) else Html(html.escape(printable(str(text))))


def badge(status: str) -> Html:
    style = f"background:{_STATUS_TINTS.get(status, _GREY)};padding:1px 8px;border-radius:9px"
    style += ";white-space:nowrap"
    return Html(f'<span style="{style}">{escaped(status)}</span>')


def link(url: str, text: object) -> Html:
    """Only a web address becomes a link."""
    if not url.startswith(("https://", "http://")):
        return escaped(text)
    return Html(f'<a href="{escaped(url)}" rel="noreferrer">{escaped(text)}</a>')


def block(text: str) -> Html:
    """Text with its line breaks."""
    return _pre(escaped(_shortened(text))) if text else Html()


def diff_block(patch: str) -> Html:
    lines, in_hunk = [], False
    for line in _shortened(patch).replace("\r\n", "\n").removesuffix("\n").split("\n"):
        in_hunk = line.startswith("@@") or (in_hunk and not line.startswith("diff "))
        if line.startswith("diff "):
            lines.append(f"<b>{escaped(line)}</b>")
        elif in_hunk and line[:1] in _LINE_TINTS:
            lines.append(f'<span style="background:{_LINE_TINTS[line[0]]}">{escaped(line)}</span>')
        else:
            lines.append(escaped(line))
    return _pre("\n".join(lines)) if patch else Html()


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> Html:
    def row(cells: Sequence[object], tag: str) -> str:
        inner = (f'<{tag} style="{_CELL}">{escaped(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(inner)}</tr>"

    head = f"<thead>{row(header, 'th')}</thead>" if header else ""
    return Html(
        f"<table>{head}<tbody>{''.join(row(cells, 'td') for cells in rows)}</tbody></table>"
    )


def folded(summary: object, *parts: Html) -> Html:
    """A part that opens on a click; nothing if it would be empty."""
    inner = "".join(parts)
    return Html(f"<details><summary>{escaped(summary)}</summary>{inner}</details>" if inner else "")


def card(title: object, status: str | None, facts: Mapping[str, object], *parts: Html) -> Html:
    """The notebook view of one object. Facts that are None are left out."""
    known = (f"{escaped(k)} <b>{escaped(v)}</b>" for k, v in facts.items() if v is not None)
    heading = f"<b>{escaped(title)}</b> {badge(status) if status else ''}"
    return Html(
        f'<div class="{_NO_MATH}" style="border-left:3px solid {_GREY};padding:2px 12px">'
        f'<div>{heading}</div><div style="margin:4px 0">{" · ".join(known)}</div>'
        f"{''.join(parts)}</div>"
    )


def _pre(inner: str) -> Html:
    style = "white-space:pre-wrap;overflow-wrap:anywhere;margin:6px 0;background:none"
    return Html(f'<pre style="{style}">{inner}</pre>')


def _shortened(text: str) -> str:
    shown, left_out = text[:_MOST_CHARACTERS], len(text) - _MOST_CHARACTERS
    return text if left_out <= 0 else f"{shown}\n[{left_out:,} more characters in the store]"
