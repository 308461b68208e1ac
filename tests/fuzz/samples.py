"""What the real CLI and an earlier release have written, as the targets' seeds."""

import json

from tests.interactive.machine.traces import FOLDER
from tests.support import PROJECT

STORE = PROJECT / "tests/fixtures/store-format-1"


def traced(kind, field):
    """This field of each event of this kind, in the traces of the interactive CLI."""
    lines = (
        line for path in sorted(FOLDER.iterdir()) for line in path.read_text().splitlines()[1:]
    )
    return [fields[field] for _, name, fields in map(json.loads, lines) if name == kind]
