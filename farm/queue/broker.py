"""Celery's configuration, and the sending of jobs.

A message holds only a job's id, and the store holds the job. So a lost, late or duplicate message does no harm.
"""

import contextlib
import hashlib
import socket
import ssl
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from farm.errors import BadInput
from results.model.environments import Environment

if TYPE_CHECKING:
    from celery import Celery

TASK = "kernelfarm.job"
SOCKET_SECONDS = 5
SEPARATOR = ":"  # Between a queue's name and a priority, in the name of a Redis list.
# TCP keepalive detects a connection that was dropped silently, on which an idle worker would wait for ever.
KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 3}


class BrokerAway(Exception):
    """The broker cannot be reached. Nothing is lost: jobs stay queued in the store, and are sent again."""


class QueueAddress(NamedTuple):
    queue: str
    priority: int = 0


@dataclass(frozen=True, kw_only=True)
class Broker:
    url: str | None  # A Redis URL. Without one, messages are files in `folder`.
    folder: str = ""
    farm: str = "farm"  # Keeps farms that share a Redis out of one another's queues.
    ca_file: str | None = None  # Certificates to trust for rediss://, in place of the system's.

    def __post_init__(self) -> None:
        if self.url and not self.url.startswith(("redis://", "rediss://", "redis+socket://")):
            raise BadInput("the broker must be a Redis URL, like redis://localhost:6379/0")

    def queue(self, device: str, *, forks: bool = False, environment: Environment | None = None) -> str:
        """Names a queue. Only isolated workers consume one for `forks`, and only matching ones an `environment`'s."""
        digest = f"@{hashlib.sha256(repr(environment).encode()).hexdigest()[:8]}" if environment else ""
        return f"kernelfarm-{self.farm}-{device}{'+forks' * forks}{digest}"

    def toolchains_queue(self, device: str, environments: Collection[Environment]) -> str:
        """Names the queue of the workers that have exactly these toolchains."""
        described = sorted(repr((each.toolchain, each)) for each in environments)
        return f"{self.queue(device)}@{hashlib.sha256(repr(described).encode()).hexdigest()[:8]}"

    def app(self) -> "Celery":
        from celery import Celery

        options: dict[str, Any]
        if self.url:
            options = {"socket_timeout": SOCKET_SECONDS, "socket_connect_timeout": SOCKET_SECONDS, "sep": SEPARATOR}
            options |= {"priority_steps": list(range(10))}  # By default kombu has only four priorities.
            options |= {"socket_keepalive": True, "socket_keepalive_options": KEEPALIVE}
        else:
            options = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), self.folder)
            options["polling_interval"] = 0.02
        tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True, "ssl_ca_certs": self.ca_file}
        app = Celery("kernelfarm", set_as_current=False, fixups=[])
        app.conf.update(
            broker_read_url=self.url or "filesystem://localhost",  # These two outrank a stray CELERY_BROKER_URL.
            broker_write_url=self.url or "filesystem://localhost",
            broker_transport=None if self.url else "farm.queue.file_transport:Transport",
            broker_transport_options=options,
            broker_use_ssl=tls if self.url and self.url.startswith("rediss://") else None,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            accept_content=["json"],
            task_ignore_result=True,
            # Late acknowledgement would run a long job twice at once. Leases bring back a dead worker's job instead.
            task_acks_late=False,
            # On Redis a solo worker cannot fetch while it works, and a limit only delays its next fetch.
            worker_prefetch_multiplier=0 if self.url else 1,
            worker_enable_remote_control=False,
            worker_cancel_long_running_tasks_on_connection_loss=False,
        )
        return app


class JobPublisher:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self._app = broker.app()
        self._lock = threading.Lock()
        self._connection: Any = None
        self._queues: set[str] = set()
        try:
            with self._channel():
                pass
        except BrokerAway as error:
            raise BadInput(str(error)) from error

    def send(self, job: int, address: QueueAddress) -> None:
        self._queues.add(address.queue)
        with self._channel() as channel:
            producer = self._app.amqp.Producer(channel, auto_declare=False)
            self._app.send_task(
                TASK, args=[job], producer=producer, retry=False, ignore_result=True, **address._asdict()
            )

    def lengths(self, addresses: Sequence[QueueAddress]) -> list[int]:
        """Returns how many messages wait at each address."""
        if not self.broker.url:
            with self._channel() as channel:
                return [channel._size(address.queue) for address in addresses]
        with self._channel() as channel, channel.client.pipeline() as pipeline:
            for address in addresses:
                pipeline.llen(_list(address))
            return list(pipeline.ping().execute()[:-1])

    def empty(self, address: QueueAddress) -> None:
        with self._channel() as channel:
            if self.broker.url:
                channel.client.delete(_list(address))
            else:
                channel.queue_purge(address.queue)

    def remove_queues(self) -> None:
        """Deletes the queues that were used, so that a local run leaves nothing in a shared Redis."""
        if self.broker.url:
            with contextlib.suppress(BrokerAway), self._channel() as channel:
                for name in self._queues:
                    queue = self._app.amqp.queues[name](channel)
                    queue.declare()
                    queue.delete()

    def close(self) -> None:
        self._disconnect()
        self._app.close()

    @contextlib.contextmanager
    def _channel(self) -> Iterator[Any]:
        with self._lock:
            try:
                if not self._connection:
                    self._connection = self._app.connection_for_write(transport_options={"max_retries": 0})
                    self._connection.ensure_connection(max_retries=0)
                yield self._connection.default_channel
            except Exception as error:  # kombu passes on whatever its transport raises.
                self._disconnect()
                place = urlsplit(self.broker.url or "").netloc.rpartition("@")[2]  # Without the password.
                raise BrokerAway(f"cannot reach the broker at {place}: {error}") from error

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        with contextlib.suppress(Exception):
            connection.release()


def _list(address: QueueAddress) -> str:
    return f"{address.queue}{SEPARATOR}{address.priority}" if address.priority else address.queue
