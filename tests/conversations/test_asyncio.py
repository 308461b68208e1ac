"""The same handles in a coroutine."""

import asyncio
import threading

import pytest

import claude_orchestrator as co
from tests.support import job_processes, last_sent

pytestmark = pytest.mark.wiring


async def until(condition):
    async with asyncio.timeout(60):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def test_every_handle_can_be_awaited_and_entered(model, repo):
    model.when("").reply("Fine")
    model.when("fail").fail("bad_request")

    async def main():
        async with (
            co.Conversation.start(cwd=repo) as chat,
            co.Session.start(cwd=repo, trust=True) as session,
            co.Batch.start(["task"], cwd=repo, progress=False) as batch,
            co.ShellRunner(["sleep"], cwd=repo).start("sleep 300") as shell,
        ):
            turn = chat.submit("turn")
            events = [event async for event in turn.events()]
            done = await asyncio.gather(turn, session.submit("hi"), co.arun("run", cwd=repo))
            assert [result.text for result in done] == ["Fine"] * 3
            assert events == list(turn.events()) and (await batch).status == "done"
            with pytest.raises(co.ApiError):
                await chat.submit("fail")
        assert (await chat, await session) == (chat, session)
        assert (chat.status, session.status, shell.status) == ("stopped", "stopped", "cancelled")

    asyncio.run(main())
    assert job_processes() == []


def test_cancelling_arun_stops_the_run_and_cancelling_a_wait_does_not(model, repo):
    model.when("hold").wait_for(go := threading.Event()).reply("Fine")

    async def main():
        for has_begun in (lambda: True, co.list_jobs, lambda: model.prompts):
            task = asyncio.create_task(co.arun("hold", cwd=repo))
            await asyncio.sleep(0)
            await until(has_begun)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert {job.status for job in co.list_jobs()} <= {"cancelled"}
            assert job_processes() == []
        job = co.LocalRun.start("hold", cwd=repo)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(job, 0.05)
        with pytest.raises(co.WaitTimeout):
            [event async for event in job.events(timeout=0.05)]
        go.set()
        assert (await job).text == "Fine"

    asyncio.run(main())


def test_async_callbacks_run_on_the_caller_s_loop(model, repo):
    model.when("work").tool("mcp__python__double", n=4).write("new.txt", "x").reply("Done")
    loops = {}

    def note(name):
        loops[name] = asyncio.get_running_loop()

    async def double(n: int) -> str:
        note("function")
        return f"MARK_{2 * n}"

    def noting(name, value=None):
        async def callback(*_):
            await asyncio.sleep(0)
            note(name)
            return value

        return callback

    async def main():
        result = await co.arun(
            "work",
            cwd=repo,
            functions=[double],
            approve=noting("approve", True),
            hooks={"PreToolUse": noting("hook")},
            verify=noting("verify"),
            on_event=noting("on_event"),
        )
        assert "MARK_8" in last_sent(model) and len(result.changes.files) == 1
        await co.ShellRunner(["echo"], cwd=repo).start("echo", on_output=noting("output"))
        await co.Batch.start(["work"], cwd=repo, progress=False, on_outcome=noting("outcome"))
        names = ("function", "approve", "hook", "verify", "on_event", "output", "outcome")
        assert loops == dict.fromkeys(names, asyncio.get_running_loop())

    asyncio.run(main())


def test_a_wait_that_would_block_their_loop_raises(model, repo):
    model.when("work").write("new.txt", "x").reply("Done")
    calls = []

    async def approve(_):
        calls.append(asyncio.current_task())
        await asyncio.Event().wait()

    async def main():
        for start in (co.run, lambda prompt, **options: co.run_many([prompt], **options)):
            with pytest.raises(co.InvalidInput, match="would block"):
                start("work", cwd=repo, approve=approve)
        assert co.list_jobs() == []
        async with co.Conversation.start(cwd=repo, approve=approve) as chat:
            with pytest.raises(co.InvalidInput, match="would block"):
                chat.ask("work")
            turn = chat.submit("work")
            attached = co.Job.attach(turn.job_id)
            waits = (lambda: list(turn.events()), lambda: co.as_completed([turn]))
            for wait in (turn.wait, attached.wait, chat.wait, *waits):
                with pytest.raises(co.InvalidInput, match="would block"):
                    wait()
            await until(lambda: calls)
            turn.cancel()
            await until(calls[0].cancelled)

    asyncio.run(main())


def test_many_jobs_are_awaited_on_a_few_threads(repo):
    async def main():
        shell, before = co.ShellRunner(["cat"], cwd=repo), set(threading.enumerate())
        jobs = [shell.start("cat a.txt") for _ in range(12)]
        threads, everything = set(), asyncio.gather(*jobs)
        await until(lambda: threads.update(threading.enumerate()) or everything.done())
        assert [result.stdout for result in await everything] == ["one\n"] * 12
        assert len(threads - before) <= 3

    asyncio.run(main())


def test_a_plain_callback_may_return_a_coroutine(model, repo):
    model.when("").reply("Fine")

    async def main():
        queue = asyncio.Queue()
        await co.arun("hi", cwd=repo, on_event=lambda event: queue.put(event))
        assert isinstance(queue.get_nowait(), co.AttemptStarted)

    asyncio.run(main())
    with pytest.raises(co.CallbackFailed, match="has returned a coroutine"):
        co.run("hi", cwd=repo, on_event=lambda _: asyncio.sleep(0))


def test_cancelling_arun_cancels_a_stuck_on_event(model, repo):
    model.when("").reply("Fine")
    stuck = []

    async def on_event(_):
        stuck.append(asyncio.current_task())
        await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(co.arun("hi", cwd=repo, on_event=on_event))
        await until(lambda: [job for job in co.list_jobs() if job.status == "done"])
        task.cancel()
        await until(lambda: task.cancelled() and stuck[0].cancelled())

    asyncio.run(main())


def test_a_conversation_moves_on_to_the_next_loop(model, repo):
    model.when("").write("new.txt", "x").reply("Done")

    async def approve(_):
        return True

    async def start():
        return co.Conversation.start(cwd=repo, approve=approve)

    async def ask():
        return await chat.submit("work")

    with asyncio.run(start()) as chat:
        with pytest.raises(co.InvalidInput, match="closed"):
            chat.ask("work")
        assert len(asyncio.run(ask()).changes.files) == 1
