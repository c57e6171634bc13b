"""The HTTP API that workers call: for a lease, for the source, and with results."""

import base64
import json
import secrets
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException, Response

from farm.coordinator import Coordinator
from farm.git import Repository
from results.records import Claim, Ending, Lease, Results

ATTEMPT = "/api/v1/jobs/{job}/attempts/{attempt}"
MAX_BLOBS = 500


def create_api(coordinator: Coordinator, token: str) -> FastAPI:
    async def authenticate(authorization: Annotated[str, Header()] = "") -> None:
        if not secrets.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
            raise HTTPException(401, "the worker's token is wrong or missing")

    api = FastAPI(title="Kernelfarm", dependencies=[Depends(authenticate)], openapi_url=None)
    superseded = HTTPException(409, "this attempt no longer holds the job")

    def source(job: int, attempt: int, base: bool = False) -> tuple[Repository, str]:
        if not (found := coordinator.source(job, attempt, base=base)):
            raise superseded
        return found

    @api.post("/api/v1/jobs/{job}/lease")
    def lease(job: int, claim: Claim) -> Lease | None:
        """Null if there is nothing to do: the job is taken or over, or earlier results stand for it."""
        return coordinator.lease(job, claim)

    @api.get(f"{ATTEMPT}/tree")
    def tree(job: int, attempt: int, base: bool = False) -> Response:
        repository, name = source(job, attempt, base)
        # The standard encoder, as it can escape file names that are not Unicode.
        entries = json.dumps([vars(entry) for entry in repository.files(name).values()])
        return Response(entries, media_type="application/json")

    @api.post(f"{ATTEMPT}/blobs")
    def blobs(job: int, attempt: int, names: Annotated[list[str], Body(max_length=MAX_BLOBS)]) -> dict[str, str]:
        """The contents of files of the job's tree, in Base64."""
        repository, name = source(job, attempt)
        trees = name, source(job, attempt, base=True)[1]
        if not set(names) <= {entry.blob for tree in trees for entry in repository.files(tree).values()}:
            raise HTTPException(404, "not a file of this job's commit")
        return {blob: base64.b64encode(content).decode() for blob, content in repository.blobs(names).items()}

    @api.put(f"{ATTEMPT}/batches/{{number}}", status_code=204)
    def batch(job: int, attempt: int, number: int, results: Results) -> None:
        """Also renews the lease, for which it may be empty."""
        if not coordinator.jobs.record(job, attempt, number, results):
            raise superseded

    @api.put(f"{ATTEMPT}/end", status_code=204)
    def end(job: int, attempt: int, ending: Ending) -> None:
        if not coordinator.jobs.end(job, attempt, ending):
            raise superseded
        coordinator.changed.set()

    return api
