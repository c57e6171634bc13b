"""A worker's client for the coordinator's API. It retries through any outage, and every call is safe to repeat."""

import base64
import contextlib
import json
import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import httpx
from tenacity import retry, retry_if_exception_type, wait_random_exponential

from farm.http_client import Unreachable, explanation, http_client, send
from results.model.job_results import Results
from results.model.serialization import from_data, to_data
from results.model.tasks import Claim, Ending, Lease, TreeEntry
from results.model.workers import Heartbeat, Reply

log = logging.getLogger(__name__)

BLOBS_PER_REQUEST = 500
RECORDS_PER_BATCH = 1_000  # Even with the longest messages, this stays under the API's size limit.
FLUSH_SECONDS = 1.0
MAX_SERVER_ERRORS = 4  # A call that fails this often has hit a bug, which waiting will not cure.


class LeaseLost(Exception):
    """The job is no longer this worker's: it was cancelled, or given to another."""


class RequestRefused(Exception):
    """The coordinator will never take this request."""


class TokenRefused(Exception):
    """The worker's token is unknown or revoked."""


class ApiClient:
    def __init__(self, url: str, token: str, ca_file: str | None = None) -> None:
        self._http = http_client(url, token, ca_file)
        self._is_away = False
        self.heartbeat_seconds = 3.0

    def call(self, method: str, path: str, body: Any = None, *, seconds: float = 20) -> Any:
        content, server_errors = None if body is None else json.dumps(body), count(1)

        @retry(retry=retry_if_exception_type(Unreachable), wait=wait_random_exponential(0.1, max=2, min=0.05))
        def send_until_answered() -> httpx.Response:
            nonlocal seconds
            try:
                response = send(self._http, method, path, content=content, timeout=httpx.Timeout(seconds, connect=5))
                if response.is_server_error and next(server_errors) < MAX_SERVER_ERRORS:
                    raise Unreachable(explanation(response))
            except Unreachable as error:
                if isinstance(error.__cause__, httpx.ReadTimeout):
                    seconds = min(2 * seconds, 600)
                if not self._is_away:
                    log.warning("cannot reach the coordinator, and will keep trying: %s", error)
                self._is_away = True
                raise
            return response

        if not (response := send_until_answered()).is_success:
            raise {401: TokenRefused, 409: LeaseLost}.get(response.status_code, RequestRefused)(explanation(response))
        if self._is_away:
            log.warning("the coordinator is back")
        self._is_away = False
        return response.json() if response.content else None

    def heartbeat(self, heartbeat: Heartbeat) -> Reply:
        reply = from_data(Reply, self.call("POST", "/pulse", to_data(heartbeat), seconds=5))
        self.heartbeat_seconds = reply.pause
        return reply

    def lease(self, job: int, claim: Claim) -> Lease | None:
        data = self.call("POST", f"/jobs/{job}/lease?nonce={secrets.token_hex(8)}", to_data(claim))
        return from_data(Lease, data) if data else None

    def overlapping(self, job: int) -> list[int]:
        return from_data(list[int], self.call("GET", f"/jobs/{job}/overlapping"))

    def deliver(self, kept: Path) -> None:
        """Uploads the results that were saved to disk when the worker was last stopped."""
        with contextlib.suppress(OSError, ValueError, LeaseLost, RequestRefused):
            for path, body in json.loads(kept.read_bytes()):
                self.call("PUT", path, body, seconds=120)
        kept.unlink(missing_ok=True)


class ResultUploader:
    """Uploads results in small batches. It has its own thread, so the lease is renewed however slow a case is."""

    def __init__(self, client: ApiClient, lease: Lease, kept: Path | None = None) -> None:
        """Results that cannot be uploaded when the job ends are saved in `kept`, so that they survive a restart."""
        self._client = client
        self._kept = kept
        self._path = f"/jobs/{lease.job}/attempts/{lease.attempt}"
        self._pending = Results()
        self._unsent: deque[tuple[str, Any]] = deque()
        self._batches = 0
        self._lock = threading.Lock()
        self._over = threading.Event()
        self._error: Exception | None = None
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def tree(self, *, base: bool = False) -> list[TreeEntry]:
        return [TreeEntry(**entry) for entry in self._client.call("GET", f"{self._path}/tree?base={base}")]

    def blobs(self, names: list[str]) -> Iterator[tuple[str, bytes]]:
        while names and (contents := self._client.call("POST", f"{self._path}/blobs", names[:BLOBS_PER_REQUEST])):
            names = [name for name in names if name not in contents]
            yield from ((name, base64.b64decode(content)) for name, content in contents.items())

    def report(self, results: Results) -> None:
        if self._error:
            raise self._error
        with self._lock:
            self._pending.extend(results)
            pending = self._pending
            if (
                len(pending.tries) + len(pending.measurements) + len(pending.executed) + len(pending.pairs)
                >= RECORDS_PER_BATCH
            ):
                self._cut_batch()

    def stop(self) -> None:
        self._over.set()
        self._sender.join()

    def end(self, ending: Ending) -> None:
        with self._lock:
            if self._pending != Results():
                self._cut_batch()
            self._unsent.append((f"{self._path}/end", to_data(ending)))
        self._over.set()
        self._sender.join(FLUSH_SECONDS)
        if self._sender.is_alive() and self._kept:
            with self._lock, contextlib.suppress(OSError):  # On a full disk they stay in memory.
                self._kept.write_text(json.dumps(list(self._unsent)))
        self._sender.join()
        if self._kept:
            self._kept.unlink(missing_ok=True)
        if isinstance(self._error, RequestRefused):  # A normal ending would present partial results as complete.
            refused = Ending(fault=f"the coordinator refused its results: {self._error}")
            self._client.call("PUT", f"{self._path}/end", to_data(refused))
        elif self._error:
            raise self._error

    def _cut_batch(self) -> None:
        self._unsent.append((f"{self._path}/batches/{self._batches}", to_data(self._pending)))
        self._pending, self._batches = Results(), self._batches + 1

    def _keep_sending(self) -> None:
        last_sent, is_last = time.monotonic(), False
        try:
            while not is_last:
                is_last = self._over.wait(min(FLUSH_SECONDS, self._client.heartbeat_seconds))
                with self._lock:
                    is_due = time.monotonic() - last_sent >= self._client.heartbeat_seconds
                    if not self._over.is_set() and (is_due or self._pending != Results()):
                        self._cut_batch()
                while self._unsent:
                    path, body = self._unsent[0]
                    self._client.call("PUT", path, body, seconds=120 if path.endswith("/end") else 10)
                    with self._lock:
                        self._unsent.popleft()
                    last_sent = time.monotonic()
        except Exception as error:
            self._error = error
