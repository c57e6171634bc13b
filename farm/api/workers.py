"""Workers' pulses, and what operators see of them."""

import re
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Body, Depends, HTTPException

from farm.api.access import Access
from farm.api.jobs import storable, worker_name
from farm.api.runs import Text
from farm.context import Farm
from farm.farm_config import DEVICE_NAME
from results.store.workers import Holder
from results.submissions import Pulse, Reply, WorkerStatus

MAX_WORKERS_A_TOKEN = 256
PULSES_A_LEASE = 6


def workers_router(farm: Farm, access: Access) -> APIRouter:
    router = APIRouter(prefix="/api/v1", tags=["Workers"])

    @router.post("/pulse", tags=["For workers"])
    async def pulse(heard: Pulse, holder: Annotated[Holder, Depends(access.worker)]) -> Reply:
        if not all(re.fullmatch(DEVICE_NAME, name) for name in (heard.device, heard.vendor)):
            raise HTTPException(422, "a device's or a vendor's name has up to 80 small letters, digits and . - _")
        name, problem = worker_name(holder.name, heard.worker), heard.problem and storable(heard.problem, 1000)
        if not farm.roster.get(name):
            own = [each for each in farm.roster.all() if each.pulse.worker.startswith(f"{holder.name}/")]
            if len(own) >= MAX_WORKERS_A_TOKEN:
                raise HTTPException(403, f"one token serves {MAX_WORKERS_A_TOKEN} workers at most")
        problem = problem or _misfit(farm, heard)
        worker = farm.roster.hear(
            replace(heard, worker=name, problem=problem, isolated=heard.isolated and holder.forks)
        )
        return Reply(
            wait="it is drained" if worker.draining else problem,
            forks=worker.pulse.isolated,
            pause=farm.config.lease_seconds / PULSES_A_LEASE,
        )

    @router.get("/workers", dependencies=[Depends(access.reader)])
    def workers() -> list[WorkerStatus]:
        roster = farm.roster
        return [WorkerStatus(state=roster.state(each), seen_at=each.seen_at, pulse=each.pulse) for each in roster.all()]

    @router.post("/drain", dependencies=[Depends(access.maintainer)])
    def drain(
        name: Annotated[Text, Body(description="A worker's, or a token's for all of its workers.")],
        draining: Annotated[bool, Body(description="False puts them back to work.")] = True,
    ) -> list[str]:
        """A drained worker ends its job and takes no other. Returns the workers' names."""
        if not (names := farm.roster.drain(name, draining)):
            raise HTTPException(404, f"there is no worker {name[:200]!r}")
        return names

    return router


def _misfit(farm: Farm, pulse: Pulse) -> str | None:
    """A device's cards must be interchangeable."""
    if farm.config.devices and pulse.device not in farm.config.devices:
        return f"the farm has no device {pulse.device!r}, only {', '.join(farm.config.devices)}"
    if (vendor := farm.device(pulse.device).vendor) not in (None, pulse.vendor):
        return f"{pulse.device} is a device of {vendor}, and this card is {pulse.vendor}'s"
    card = pulse.environment and pulse.environment.card
    others = {each.pulse.environment.card for each in farm.roster.serving(pulse.device) if each.pulse.environment}
    if pulse.environment and others and card not in others:
        return f"{pulse.device} is served by {others.pop()}, and this is {card}; give it another `device` name"
    return None
