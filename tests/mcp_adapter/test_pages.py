"""No page is longer than Claude Code shows to its model."""

import json

import pytest

from claude_orchestrator_mcp.tool import REPLY_CHARACTERS
from claude_orchestrator_mcp.tools.fields import RESULT_CHARACTERS, page


@pytest.mark.parametrize(
    ("character", "is_whole"), [("a", True), ("\n", True), ("😀", True), ("\x1b", False)]
)
def test_a_page_is_shortened_only_if_its_json_would_be_too_long(character, is_whole):
    text, pages, offset = character * 250_000, [], 0
    while offset is not None:
        found, offset = page(text, offset, RESULT_CHARACTERS)
        pages.append(found)
    assert "".join(pages) == text and (len(pages[0]) == RESULT_CHARACTERS) == is_whole
    assert all(len(json.dumps(found, ensure_ascii=False)) < REPLY_CHARACTERS for found in pages)
