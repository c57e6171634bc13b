"""A worker's side of the API."""

import base64
import threading
import time
from collections.abc import Iterator
from typing import Any

import httpx

from results.records import Claim, Ending, Lease, Results, TreeEntry, from_data, to_data

BLOBS_A_REQUEST = 500
FLUSH_SECONDS = 0.25
HEARTBEAT_SECONDS = 3
RETRY_SECONDS = (0.1, 0.5, 2, 5)


class LeaseLost(Exception):
    """The job is no longer this worker's: it was cancelled or given to another, or the coordinator is gone."""


class Client:
    def __init__(self, url: str, token: str) -> None:
        is_plain = url.startswith("http://")  # Loopback: no proxy applies, and loading certificates is slow.
        self._http = httpx.Client(
            base_url=f"{url}/api/v1",
            headers={"Authorization": f"Bearer {token}"},
            timeout=120,
            trust_env=not is_plain,
            verify=not is_plain,
        )

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """Every call is safe to repeat."""
        for pause in (*RETRY_SECONDS, None):
            try:
                response = self._http.request(method, path, json=body)
                if response.status_code == httpx.codes.CONFLICT:
                    raise LeaseLost(response.text)
                return response.json() if response.raise_for_status().content else None
            except httpx.HTTPError as error:
                if pause is None:
                    raise LeaseLost(str(error)) from error
                time.sleep(pause)

    def lease(self, job: int, claim: Claim) -> Lease | None:
        data = self.call("POST", f"/jobs/{job}/lease", to_data(claim))
        return from_data(Lease, data) if data else None


class Attempt:
    """Sends results in small batches from a thread of its own, which keeps the lease alive however slow a case is."""

    def __init__(self, client: Client, lease: Lease) -> None:
        self._client = client
        self._path = f"/jobs/{lease.job}/attempts/{lease.attempt}"
        self._pending = Results()
        self._lock = threading.Lock()
        self._over = threading.Event()
        self._lost: LeaseLost | None = None
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def tree(self, *, base: bool = False) -> list[TreeEntry]:
        return [TreeEntry(**entry) for entry in self._client.call("GET", f"{self._path}/tree?base={base}")]

    def blobs(self, names: list[str]) -> Iterator[tuple[str, bytes]]:
        for start in range(0, len(names), BLOBS_A_REQUEST):
            contents = self._client.call("POST", f"{self._path}/blobs", names[start : start + BLOBS_A_REQUEST])
            yield from ((name, base64.b64decode(content)) for name, content in contents.items())

    def report(self, results: Results) -> None:
        if self._lost:
            raise self._lost
        with self._lock:
            self._pending.extend(results)

    def stop(self) -> None:
        self._over.set()
        self._sender.join()

    def end(self, ending: Ending) -> None:
        self.stop()
        if self._lost:
            raise self._lost
        self._client.call("PUT", f"{self._path}/end", to_data(ending))

    def _keep_sending(self) -> None:
        number, last_sent, is_last = 0, time.monotonic(), False
        while not is_last:
            is_last = self._over.wait(FLUSH_SECONDS)
            with self._lock:
                batch, self._pending = self._pending, Results()
            if batch != Results() or time.monotonic() - last_sent > HEARTBEAT_SECONDS:
                try:
                    self._client.call("PUT", f"{self._path}/batches/{number}", to_data(batch))
                except Exception as error:  # Ending without this batch would pass off a part as the whole.
                    self._lost = LeaseLost(str(error))
                    return
                number, last_sent = number + 1, time.monotonic()
