"""What tracing adds to a whole script of one run."""

import os
import subprocess
import sys

from benchmarks.measure import Figure, medians, repository

SCRIPT = "import claude_orchestrator as co; co.run('hello')"


def tracing(model, folder):
    from tests.tracing.collector import Collector

    repo = repository(folder, 200)
    bare = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}

    def script(collector=None):
        env = bare | ({"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url} if collector else {})
        return lambda: subprocess.run([sys.executable, "-c", SCRIPT], cwd=repo, env=env, check=True)

    with Collector() as prompt, Collector() as stuck:
        stuck.answering.clear()
        untraced, traced, held = medians(script(), script(prompt), script(stuck), rounds=15)
    yield Figure("A one-run script, traced / untraced", traced, untraced)
    yield Figure("The same, with a collector that never answers / untraced", held, untraced)
