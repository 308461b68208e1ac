"""The benchmark of what a lead reads from the MCP server. It is called as those in `cases` are.

It needs `tokenizers` 1, GPT-2's vocabulary from Hugging Face, and the project's git history.
"""

import json
import subprocess
import threading
from pathlib import Path

from benchmarks.measure import Figure, repository
from claude_orchestrator.testing import ScriptedModel
from tests.mcp_adapter import lead as team

# The last commit whose server had no batches, and could neither steer a run nor answer one.
EARLIER = "9520882"


def mcp_tokens(_model, folder):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2").compile()

    def tokens(texts):
        return sum(len(tokenizer.encode(text).ids) for text in texts)

    (source := folder / "earlier").mkdir()
    argv = ["git", "archive", EARLIER, "claude_orchestrator", "claude_orchestrator_mcp"]
    archive = subprocess.check_output(argv, cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)

    old_tools, old = _dialogue(folder / "1", _with_runs_only, PYTHONPATH=str(source))
    _, same_calls = _dialogue(folder / "2", _with_runs_only)
    tools, new = _dialogue(folder / "3", team.lead_the_team)
    assert len(old_tools) < len(tools)
    for work, ours, theirs, target in (
        (f"The replies to a lead, {len(new)} calls / {len(old)} earlier", new, old, 0.5),
        ("The replies to those earlier calls, now / earlier", same_calls, old, None),
        (f"The list of {len(tools)} tools / of {len(old_tools)} earlier", tools, old_tools, None),
    ):
        yield Figure(work, tokens(ours), tokens(theirs), target, "tokens")


def _dialogue(repo, talk, **variables):
    """Each tool's listing and each reply, as the lead's model gets them."""
    with ScriptedModel() as model:
        repository(repo, 10)
        with team.leading(model, repo, **variables) as lead:
            talk(lead, model, repo)
            return [json.dumps(tool, separators=(",", ":")) for tool in lead.tools], lead.replies


def _with_runs_only(lead, model, repo):
    """The nearest that the earlier tools come: a question ends a run, and steering restarts one."""
    team.script_the_team(model)
    asked, answered, corrected = (threading.Event() for _ in range(3))
    model.when(team.TASKS["config"]).wait_for(asked).reply(team.QUESTION)
    model.when(team.ANSWER).wait_for(answered).write("config.toml", "debug = false\n").reply(
        "Added config.toml"
    )
    steered = model.when(team.CORRECTION).wait_for(corrected)
    steered.write("parser.md", "# Parser\n").reply("Added and documented it")

    def start(prompt, **more):
        editing = {"cwd": str(repo), "permission_mode": "acceptEdits", "worktree": True}
        return lead.call("claude_run_local", prompt=prompt, **editing, **more)["job_id"]

    def finish(job_id, gate):
        # Until now it was held, so that no start's reply is that of a run which has ended.
        gate.set()
        job = lead.call("claude_get_session", session=job_id, wait_s=60)["local_job"]
        assert job["status"] == "done"
        return job

    config, parser, cache = map(start, team.TASKS.values())
    team.await_first_files(model)
    config = start(team.ANSWER, resume=finish(config, asked)["session_id"])
    stopped = lead.call("claude_cancel_session", session=parser)["local_job"]
    parser = start(team.CORRECTION, resume=stopped["session_id"])
    lead.call("claude_cancel_session", session=cache)
    for job_id, gate in ((config, answered), (parser, corrected)):
        finish(job_id, gate)
        lead.call("claude_apply_run", job_id=job_id)
    assert all((repo / name).exists() for name in ("config.toml", "parser.py", "parser.md"))
