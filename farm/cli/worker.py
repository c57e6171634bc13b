"""Run jobs for a farm on this machine's cards."""

import contextlib
import os
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from farm.cli.common import options
from farm.cli.common.options import option
from farm.config import worker_file
from farm.config.home import home
from farm.config.worker_file import WorkerConfig
from farm.errors import BadInput
from farm.queue.broker import Broker
from farm.worker.consumer import REFUSED
from farm.worker.machine import card_slots, find_slots, usable_python
from farm.worker.worker_process import WorkerProcess
from farm.worker.worker_setup import WorkerSetup
from jobs.machines.cards import find_cards
from jobs.machines.vendors import INTERPRETER, Slot

POLL_SECONDS = 0.1
FIRST_PAUSE_SECONDS = 1
LONGEST_PAUSE_SECONDS = 60


def worker(
    config: Annotated[Path | None, option("The worker's settings.", "FILE")] = None,
    server: Annotated[str | None, option("The coordinator's address. Default: the `server` setting.", "URL")] = None,
    broker: Annotated[str | None, option("A Redis URL. Default: the `broker` setting.", "URL")] = None,
    device: Annotated[list[str] | None, option(f"{options.DEVICE_HELP} Default: all cards.", "NAME")] = None,
    python: options.Python = None,
) -> None:
    settings = worker_file.read(config, {"server": server, "broker": broker, "devices": device or [], "python": python})
    slots = _slots(settings)
    executable = usable_python(settings.python, settings.vendors)
    toolchains = {
        name: usable_python(path, settings.vendors, option=f"toolchains.{name}")
        for name, path in settings.toolchains.items()
    }
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:  # SIGTERM also raises it.
        children = []
        for slot in slots:
            setup = WorkerSetup(
                slot=slot,
                python=executable,
                toolchains=toolchains,
                api=settings.server,
                token=settings.token,
                broker=Broker(url=settings.broker, ca_file=settings.ca_file),
                isolation=settings.isolation,
                ca_file=settings.ca_file,
            )
            child = WorkerProcess(home(), setup, variables=_variables(settings), show=_say)
            stack.callback(child.close)
            children.append(_Restarter(child))
            what = f"card {slot.card.index}, {slot.card.name}" if slot.card else "the interpreter"
            what = f"the compiler for {slot.target.name}" if slot.target else what
            _say(f"{child.setup.name}: starting on {what}, as device {slot.device}")
        for restarter in children:  # All are asked to stop before we wait for any.
            stack.callback(restarter.child.ask_to_stop)
        while True:
            for restarter in children:
                restarter.restart_if_due()
            time.sleep(POLL_SECONDS)


@dataclass
class _Restarter:
    """Restarts a child that exits. The pause doubles each time, unless the child had run for a while."""

    child: WorkerProcess
    started_at: float = field(default_factory=time.monotonic)
    pause: float = 0
    due_at: float | None = None

    def restart_if_due(self) -> None:
        child, now = self.child, time.monotonic()
        if child.status is None:
            return
        if child.status == REFUSED:
            raise BadInput(
                f"{child.setup.api} refused this worker: {child.last_line().rstrip('.')}. "
                "`kernelfarm token add NAME --role worker` on the coordinator makes a token."
            )
        if self.due_at is None:
            was_steady = now - self.started_at > LONGEST_PAUSE_SECONDS
            self.pause = min(LONGEST_PAUSE_SECONDS, max(FIRST_PAUSE_SECONDS, 0 if was_steady else 2 * self.pause))
            self.due_at = now + self.pause
            child.ask_to_stop()
            _say(f"{child.setup.name}: ended with status {child.status}; starting it again in {self.pause:g} s")
        elif now >= self.due_at:
            self.started_at, self.due_at = now, None
            child.start()


def _slots(settings: WorkerConfig) -> list[Slot]:
    if settings.devices:
        slots, missing = find_slots(list(settings.devices), settings.vendors)
        if missing:
            raise BadInput(missing[0])
    else:
        cards, problems = find_cards(settings.vendors)
        if not (slots := card_slots(cards, settings.vendors)):
            why = f": {'; '.join(problems)}" if problems else f" of {', '.join(settings.vendors)}"
            raise BadInput(f"no card found{why}. `--device {INTERPRETER}` serves without one.")
        for problem in problems:
            _say(problem)
    if not settings.device:
        return slots
    models = {f"{slot.card.name} (as {slot.device})" for slot in slots if slot.card}
    if len(models) != 1:
        found = ", ".join(sorted(models)) or "no card"
        raise BadInput(f"`device` names one model of card, and this worker has {found}. Choose with `devices`.")
    return [replace(slot, device=settings.device) if slot.card else slot for slot in slots]


def _variables(settings: WorkerConfig) -> dict[str, str]:
    """Returns a child's environment without any variable that holds a secret, since jobs inherit it."""
    url = settings.broker
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in worker_file.VARIABLES.values()
        and url not in value
        and value.strip() not in (settings.token, urlsplit(url).password)
    }
    return kept | {limit.variable: str(amount) for limit, amount in settings.limits.items()}


def _say(line: str) -> None:
    sys.stderr.write(f"{line}\n")
    sys.stderr.flush()
