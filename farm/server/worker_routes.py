"""The routes that take workers' heartbeats, list workers, and drain them."""

import re
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Body, Depends, HTTPException

from farm.config.farm_file import DEVICE_NAME
from farm.runs.roster import Roster, StoredRoster
from farm.server.access import Access
from farm.server.job_routes import worker_name
from farm.server.run_routes import Text
from results.model.serialization import storable
from results.model.workers import Heartbeat, Reply, WorkerStatus
from results.store.worker_store import Holder

MAX_WORKERS_PER_TOKEN = 256
HEARTBEATS_PER_LEASE = 6


def workers_router(roster: StoredRoster, lease_seconds: float, access: Access) -> APIRouter:
    router = APIRouter(prefix="/api/v1", tags=["Workers"])

    @router.post("/pulse", tags=["For workers"], name="pulse")  # The name is part of the released operation id.
    async def heartbeat(heard: Heartbeat, holder: Annotated[Holder, Depends(access.worker)]) -> Reply:
        """Takes a worker's heartbeat, and tells the worker whether to take jobs."""
        if not all(re.fullmatch(DEVICE_NAME, name) for name in (heard.device, heard.vendor)):
            raise HTTPException(422, "a device's or a vendor's name has up to 80 lower-case letters, digits and . - _")
        name, problem = worker_name(holder.name, heard.worker), heard.problem and storable(heard.problem, 1000)
        if not roster.get(name):
            own = [each for each in roster.all() if each.heartbeat.worker.startswith(f"{holder.name}/")]
            if len(own) >= MAX_WORKERS_PER_TOKEN:
                raise HTTPException(403, f"one token serves {MAX_WORKERS_PER_TOKEN} workers at most")
        heard = replace(
            heard, broken_toolchains={own: storable(why, 1000) for own, why in heard.broken_toolchains.items()}
        )
        problem = problem or _mismatch(roster, heard)
        worker = roster.hear(replace(heard, worker=name, problem=problem, isolated=heard.isolated and holder.forks))
        return Reply(
            wait="this worker is drained" if worker.draining else problem,
            forks=worker.heartbeat.isolated,
            pause=lease_seconds / HEARTBEATS_PER_LEASE,
        )

    @router.get("/workers", dependencies=[Depends(access.reader)])
    def workers() -> list[WorkerStatus]:
        """Lists the workers, each with its state and its latest heartbeat."""
        return [
            WorkerStatus(state=roster.state(each), seen_at=each.seen_at, pulse=each.heartbeat) for each in roster.all()
        ]

    @router.post("/drain", dependencies=[Depends(access.maintainer)])
    def drain(
        name: Annotated[Text, Body(description="A worker's name, or a token's name for all of its workers.")],
        draining: Annotated[bool, Body(description="False puts them back to work.")] = True,
    ) -> list[str]:
        """Lets workers finish their current job and take no other. Returns the workers' names."""
        if not (names := roster.drain(name, draining)):
            raise HTTPException(404, f"there is no worker {name[:200]!r}")
        return names

    return router


def _mismatch(roster: Roster, heartbeat: Heartbeat) -> str | None:
    """Says why the worker cannot serve its device, if so. All cards of a device must be interchangeable."""
    if roster.devices and heartbeat.device not in roster.devices:
        return f"the farm has no device {heartbeat.device!r}, only {', '.join(roster.devices)}"
    if (vendor := roster.device(heartbeat.device).vendor) not in (None, heartbeat.vendor):
        return f"{heartbeat.device} is a device of {vendor}, and this card is {heartbeat.vendor}'s"
    card = heartbeat.environment and heartbeat.environment.card
    others = {
        each.heartbeat.environment.card for each in roster.serving(heartbeat.device) if each.heartbeat.environment
    }
    if heartbeat.environment and others and card not in others:
        return f"{heartbeat.device} is served by {others.pop()}, and this is {card}; give it another `device` name"
    return None
