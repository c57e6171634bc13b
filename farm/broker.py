"""Celery delivers, the store remembers: a message holds a job's id and nothing else."""

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from farm.errors import BadInput

if TYPE_CHECKING:
    from celery import Celery

TASK = "kernelfarm.job"
SOCKET_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class Broker:
    url: str | None  # Redis; without it, files in `folder`.
    folder: str = ""
    farm: str = "farm"  # Keeps farms that share a Redis out of one another's queues.
    ca_file: str | None = None  # Certificates to trust for rediss://, in place of the system's.

    def __post_init__(self) -> None:
        if self.url and not self.url.startswith(("redis://", "rediss://", "redis+socket://")):
            raise BadInput("the broker must be a Redis URL, like redis://localhost:6379/0")

    def queue(self, device: str) -> str:
        return f"kernelfarm-{self.farm}-{device}"

    def app(self) -> "Celery":
        from celery import Celery

        options: dict[str, Any]
        if self.url:
            options = {"socket_timeout": SOCKET_SECONDS, "socket_connect_timeout": SOCKET_SECONDS}
        else:
            options = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), self.folder)
            options["polling_interval"] = 0.02
        app = Celery("kernelfarm", set_as_current=False, fixups=[])
        app.conf.update(
            broker_read_url=self.url or "filesystem://localhost",  # These two outrank a stray CELERY_BROKER_URL.
            broker_write_url=self.url or "filesystem://localhost",
            broker_transport=None if self.url else "farm.file_transport:Transport",
            broker_transport_options=options,
            broker_connection_max_retries=None,
            accept_content=["json"],
            task_ignore_result=True,
            # Late acknowledgement would run a long job twice at once. Leases bring back a dead worker's job instead.
            task_acks_late=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
        )
        return app


class Publisher:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._app = broker.app()
        self._queues: set[str] = set()
        try:
            with self._app.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except Exception as error:  # kombu passes on whatever its transport raises.
            address = urlsplit(broker.url or "").netloc.rpartition("@")[2]  # Without the password.
            raise BadInput(f"cannot reach the broker at {address}: {error}") from error

    def send(self, job: int, device: str) -> bool:
        """False if the broker is away. The job stays queued in the store, and is sent again."""
        from kombu.exceptions import OperationalError

        self._queues.add(self._broker.queue(device))
        try:
            self._app.send_task(TASK, args=[job], queue=self._broker.queue(device), retry=False, ignore_result=True)
        except OperationalError:
            return False
        return True

    def close(self) -> None:
        """Leaves nothing in a shared Redis."""
        if self._broker.url:
            with contextlib.suppress(Exception), self._app.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
                for name in self._queues:
                    queue = self._app.amqp.queues[name](connection.default_channel)
                    queue.declare()
                    queue.delete()
        self._app.close()
