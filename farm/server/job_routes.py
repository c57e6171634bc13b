"""The routes that workers call to lease a job, fetch its source, and upload its results."""

import base64
import json
import threading
from dataclasses import dataclass, replace
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Body, Depends, HTTPException, Path, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from farm.git.repository import Repository
from farm.runs.dispatcher import Dispatcher
from farm.server.access import Access, guarded
from farm.server.batching import BatchWriter
from results.model.serialization import storable
from results.model.tasks import Claim, Ending, Lease, TreeEntry
from results.store.leases import Batch
from results.store.worker_store import Holder

MAX_BLOBS = 500
MAX_LOG_CHARACTERS = 2**20
MAX_ATTEMPT_BYTES = 2**30  # For all of an attempt's batches together.
MAX_REMEMBERED = 10_000

Number = Annotated[int, Path(ge=0, lt=2**31)]


@dataclass
class _Held:
    """Caches who holds an attempt, to save a query per batch. The store still decides whether the lease is valid."""

    worker: str
    lease: Lease | None = None
    nonce: str = ""
    received: int = 0


def jobs_router(dispatcher: Dispatcher, access: Access) -> APIRouter:
    router = APIRouter(prefix="/api/v1/jobs/{job}", tags=["For workers"], route_class=guarded(access.worker))
    coordinator, caller = dispatcher.coordinator, Depends(access.worker)
    attempts: dict[tuple[int, int], _Held] = {}
    lock = threading.Lock()
    writer = BatchWriter(coordinator.leases)
    # Two endings run at once: one packs results while one waits for the store. More would starve requests of the GIL.
    packing = CapacityLimiter(2)

    def superseded() -> HTTPException:
        return HTTPException(409, "this attempt no longer holds the job")

    def remember(job: int, attempt: int, held: _Held) -> None:
        with lock:
            attempts[job, attempt] = held
            if len(attempts) > MAX_REMEMBERED:
                del attempts[next(iter(attempts))]

    async def own_attempt(job: Number, attempt: Number, holder: Annotated[Holder, caller]) -> _Held:
        if not (held := attempts.get((job, attempt))):
            if not (worker := await run_in_threadpool(coordinator.leases.holder, job, attempt)):
                raise superseded()
            remember(job, attempt, held := _Held(worker))
        if held.worker.partition("/")[0] != holder.name:
            raise HTTPException(403, "another worker holds this attempt")
        return held

    def source(job: int, attempt: int, base: bool = False) -> tuple[Repository, dict[str, TreeEntry]]:
        if not coordinator.leases.holder(job, attempt) or not (found := coordinator.source(job, base=base)):
            raise superseded()
        return found

    of_attempt: dict[str, Any] = {"dependencies": [Depends(own_attempt)]}

    @router.post("/lease")
    def lease(
        job: Number,
        claim: Claim,
        holder: Annotated[Holder, caller],
        nonce: Annotated[str, Query(max_length=64, description="Send the same one again to get a lost answer.")] = "",
    ) -> Lease | None:
        """Leases a job. Returns null if it is taken, finished, meant for other workers, or answered from the cache."""
        claim = replace(claim, worker=worker_name(holder.name, claim.worker))
        if not (wanted := coordinator.jobs.get(job)):
            return None
        if (
            nonce
            and (held := attempts.get((job, wanted.attempt)))
            and (held.worker, held.nonce) == (claim.worker, nonce)
        ):
            return held.lease
        if granted := dispatcher.lease(wanted, claim):
            remember(job, granted.attempt, _Held(claim.worker, granted, nonce))
        return granted

    @router.get("/overlapping")
    def overlapping(job: Number) -> list[int]:
        """Lists the queued jobs that a worker may lease and run beside this one, if its lease has `may_overlap`."""
        return coordinator.overlapping(job)

    @router.get("/attempts/{attempt}/tree", **of_attempt)
    def tree(job: Number, attempt: Number, base: bool = False) -> Response:
        """Lists the files of the job's commit, or with `base` those of its run's base."""
        # Unlike FastAPI's encoder, the standard one can escape file names that are not valid Unicode.
        entries = json.dumps([vars(entry) for entry in source(job, attempt, base)[1].values()])
        return Response(entries, media_type="application/json")

    @router.post("/attempts/{attempt}/blobs", **of_attempt)
    def blobs(job: Number, attempt: Number, names: Annotated[list[str], Body(max_length=MAX_BLOBS)]) -> dict[str, str]:
        """Returns the contents of files of the job's commit or of its base, in Base64.

        If the LFS files among them are large, only the first files are returned. Ask again for the others.
        """
        repository, own = source(job, attempt)
        trees = own, source(job, attempt, base=True)[1]
        if not set(names) <= {entry.blob for tree in trees for entry in tree.values()}:
            raise HTTPException(404, "not a file of this job's commit")
        contents = repository.blobs(repository.first_batch(names))
        return {blob: base64.b64encode(content).decode() for blob, content in contents.items()}

    @router.put("/attempts/{attempt}/batches/{number}", status_code=204)
    async def batch(
        job: Number,
        attempt: Number,
        number: Number,
        request: Request,
        held: Annotated[_Held, Depends(own_attempt)],
    ) -> None:
        """Stores a batch of `Results`, sent as JSON, and renews the lease. An empty batch only renews the lease."""
        held.received += len(text := await request.body())
        if held.received > MAX_ATTEMPT_BYTES:
            raise HTTPException(413, f"an attempt's results may take {MAX_ATTEMPT_BYTES // 2**20:,} MiB")
        try:
            arrived = Batch.of(job, attempt, number, text)
        except (ValueError, RecursionError) as error:
            raise HTTPException(422, storable(f"not a batch of results: {error}", 1000)) from error
        if not await writer.record(arrived):
            raise superseded()

    @router.put("/attempts/{attempt}/end", status_code=204, **of_attempt)
    async def end(job: Number, attempt: Number, ending: Ending) -> None:
        """Ends an attempt, with its log and its fault, if any."""
        fault = ending.fault and storable(ending.fault, 4000)
        ending = Ending(fault=fault, log=ending.log[-MAX_LOG_CHARACTERS:])
        ending_soon = to_thread.run_sync(coordinator.end, job, attempt, ending, limiter=packing)
        is_counted = await writer.keeping_alive(job, attempt, ending_soon)
        attempts.pop((job, attempt), None)
        if not is_counted:
            raise superseded()

    return router


def worker_name(token: str, own_name: str) -> str:
    return f"{token}/{storable(own_name, 120)}"
