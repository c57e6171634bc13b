"""Decides when a farm's worker takes jobs: while its card works and the coordinator wants it to."""

import logging
import threading
import time
from dataclasses import replace

from tenacity import retry, retry_if_exception_type, wait_exponential

from farm.worker.api_client import ApiClient
from farm.worker.toolchains import Toolchains
from jobs.faults import JobFault
from results.model.workers import Heartbeat, Reply

log = logging.getLogger(__name__)


class Availability:
    def __init__(self, client: ApiClient, heartbeat: Heartbeat, toolchains: Toolchains) -> None:
        self._client = client
        self._toolchains = toolchains
        self._lock = threading.Lock()
        self.heartbeat = heartbeat
        self.reply = Reply(wait=None, forks=False, pause=1)

    def send_heartbeats(self) -> None:
        while True:
            time.sleep(self._send_heartbeat().pause)

    def note_job(self, job: int | None) -> None:
        self.heartbeat = replace(self.heartbeat, job=job)

    @retry(retry=retry_if_exception_type(JobFault), wait=wait_exponential(multiplier=2, max=60))
    def check_card(self) -> None:
        """Returns once the card works. Until then the heartbeats report the problem."""
        try:
            self._toolchains.check()
        except JobFault as error:
            if self.heartbeat.problem != str(error):
                log.warning("taking no jobs: %s", error)
            self.heartbeat = replace(self.heartbeat, problem=str(error))
            self._send_heartbeat()
            raise
        if self.heartbeat.problem:
            log.warning("the card works again")
        environment, named = self._toolchains.environments()
        self.heartbeat = replace(
            self.heartbeat,
            problem=None,
            environment=environment.brief,
            isolated=self._toolchains.default.is_isolated,
            toolchains={str(each.toolchain): each.brief for each in named},
            broken_toolchains=self._toolchains.broken,
        )

    def wait_until_wanted(self) -> None:
        if reason := self._send_heartbeat().wait:
            log.warning("taking no jobs: %s", reason)
            while self.reply.wait:
                time.sleep(0.2)
            log.warning("taking jobs again")

    def _send_heartbeat(self) -> Reply:
        with self._lock:  # An older heartbeat must not overtake a newer one.
            self.reply = self._client.heartbeat(self.heartbeat)
        return self.reply
