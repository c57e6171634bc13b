"""When a worker takes jobs: while its card works and the coordinator wants it to."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from farm.client import Client
from jobs.vendors import JobFault
from results.records import Environment
from results.submissions import Pulse, Reply

log = logging.getLogger(__name__)

FIRST_RECHECK_SECONDS = 2
LONGEST_RECHECK_SECONDS = 60


class Duty:
    def __init__(self, client: Client, pulse: Pulse, check: Callable[[], tuple[Environment, bool]]) -> None:
        """`check` tries the card, and gives its environment and whether jobs are isolated."""
        self._client = client
        self._check = check
        self._lock = threading.Lock()
        self.pulse = pulse
        self.reply = Reply(wait=None, forks=False, pause=1)

    def keep_pulsing(self) -> None:
        while True:
            time.sleep(self.say().pause)

    def say(self) -> Reply:
        with self._lock:  # An older pulse must not overtake a newer one.
            self.reply = self._client.pulse(self.pulse)
        return self.reply

    def note_job(self, job: int | None) -> None:
        self.pulse = replace(self.pulse, job=job)

    def check_card(self) -> None:
        """Returns once it works."""
        pause = FIRST_RECHECK_SECONDS
        while True:
            try:
                environment, isolated = self._check()
            except JobFault as error:
                if self.pulse.problem != str(error):
                    log.warning("standing down: %s", error)
                self.pulse = replace(self.pulse, problem=str(error))
                self.say()
                time.sleep(pause)
                pause = min(2 * pause, LONGEST_RECHECK_SECONDS)
            else:
                if self.pulse.problem:
                    log.warning("the card works again")
                self.pulse = replace(self.pulse, problem=None, environment=environment, isolated=isolated)
                return

    def wait_until_wanted(self) -> None:
        if reason := self.say().wait:
            log.warning("taking no jobs: %s", reason)
            while self.reply.wait:
                time.sleep(0.2)
            log.warning("taking jobs again")
