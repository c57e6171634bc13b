"""What the farm has yet to say to an outside service. A key holds only its newest content, so none goes out stale."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, delete, select, update

from results.store.database import Database, insert_missing
from results.store.integration_tables import posts


@dataclass(frozen=True, kw_only=True)
class Post:
    id: int
    destination: str
    key: str
    topic: str
    content: dict[str, Any]
    receipt: int | None  # What the sender noted of earlier deliveries, like a comment's id.
    due_at: float | None
    sent_at: float | None
    attempts: int  # Since it was last delivered.
    problem: str | None


class Outbox:
    """Any thread may `add`. The rest is for the one thread that delivers."""

    def __init__(self, database: Database, destination: str) -> None:
        self._database = database
        self._destination = destination

    def add(self, key: str, content: dict[str, Any], now: float, topic: str = "") -> None:
        """Once: a key that is taken stays as it is."""
        row = {"destination": self._destination, "key": key, "topic": topic, "content": content}
        with self._database.write() as connection:
            insert_missing(connection, posts, [row | {"due_at": now, "attempts": 0}])

    def put(self, key: str, content: dict[str, Any], now: float, topic: str = "", patience: float = 0) -> None:
        """Replaces the key's content. It goes out no sooner than `patience` seconds after the last delivery."""
        if not (post := self.get(key)):
            self.add(key, content, now, topic)
        elif post.content != content:
            due_at = max(now, (post.sent_at or 0) + patience)
            if post.due_at is not None:  # It keeps its place in the queue, and its pause after a failure.
                due_at = post.due_at if post.attempts else min(due_at, post.due_at)
            self.change(post, content=content, due_at=due_at)

    def get(self, key: str) -> Post | None:
        return next(iter(self._where(posts.c.key == key)), None)

    def about(self, topic: str) -> list[Post]:
        return self._where(posts.c.topic == topic)

    def due(self, now: float) -> Post | None:
        return next(iter(self._where(posts.c.due_at <= now, limit=1)), None)

    def stuck(self) -> list[Post]:
        """Those that failed and will be tried again."""
        return self._where(posts.c.due_at.is_not(None), posts.c.problem.is_not(None), limit=100)

    def change(self, post: Post, **values: Any) -> None:
        with self._database.write() as connection:
            connection.execute(update(posts).where(posts.c.id == post.id).values(values))

    def discard(self, post: Post) -> None:
        with self._database.write() as connection:
            connection.execute(delete(posts).where(posts.c.id == post.id))

    def _where(self, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Post]:
        query = select(posts).where(posts.c.destination == self._destination, *conditions)
        with self._database.read() as connection:
            rows = connection.execute(query.order_by(posts.c.due_at, posts.c.id).limit(limit))
            return [Post(**row._asdict()) for row in rows]
