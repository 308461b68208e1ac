"""The stored list of tools is what their code says. Run this module to write it afresh."""

import json

import pytest

from claude_orchestrator_mcp.server import LISTINGS
from claude_orchestrator_mcp.tools import BY_TOOLSET, served


def entries():
    for tool in served(BY_TOOLSET).values():
        listing = tool.listing().model_dump(mode="json", by_alias=True, exclude_none=True)
        toolsets = [name for name, tools in BY_TOOLSET.items() if tool in tools]
        yield {"toolsets": toolsets, "tool": listing}


# Another version of Pydantic may word a schema otherwise, which must not fail a user's test run.
@pytest.mark.slow
def test_the_stored_list_is_up_to_date():
    assert list(map(json.loads, LISTINGS.read_text().splitlines())) == list(entries())


if __name__ == "__main__":
    LISTINGS.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries()))
