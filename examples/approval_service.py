"""A web service that streams a run's events, and takes its approvals over HTTP.

cd your/repository && uvicorn --app-dir path/to/examples approval_service:app
curl -N localhost:8000/runs --json '{"prompt": "Add a changelog"}'
curl localhost:8000/runs/JOB_ID/calls/CALL_ID --json '{"answer": true}'

It has no sign-in, so keep it on the loopback address, or put it behind your own.
"""

import json
from typing import Annotated

from fastapi import Body, Depends, FastAPI
from fastapi.responses import JSONResponse, StreamingResponse

from claude_orchestrator import JobNotFound, LocalRun, OrchestratorError

app = FastAPI()


async def new_run(prompt: Annotated[str, Body(embed=True)]):
    # The block ends with the response, so a client that goes away stops its run.
    async with LocalRun.start(prompt, approve="wait", questions=True, max_cost_usd=5) as job:
        yield job


@app.post("/runs")
async def start(job: Annotated[LocalRun, Depends(new_run)]):
    """One line of JSON for each event. A `CallPending` waits for an answer."""

    async def lines():
        yield json.dumps({"type": "Run", "job_id": job.job_id}) + "\n"
        async for event in job.events():
            yield json.dumps(event.to_dict()) + "\n"
        try:
            yield json.dumps({"type": "Result", **(await job).to_dict()}) + "\n"
        except OrchestratorError as error:
            yield json.dumps({"type": "Error", "error": error.to_dict()}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@app.post("/runs/{job_id}/calls/{call_id}", status_code=204)
def answer(job_id: str, call_id: str, answer: Annotated[bool | str | dict, Body(embed=True)]):
    """Any worker process can take it, since the run is in the store."""
    LocalRun.attach(job_id).answer(call_id, answer)


@app.exception_handler(OrchestratorError)
def refuse(_, error: OrchestratorError):
    status = 404 if isinstance(error, JobNotFound) else 400
    return JSONResponse(error.to_dict(), 409 if error.code == "CALL_NOT_PENDING" else status)
