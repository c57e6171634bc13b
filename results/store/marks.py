"""Small values that must outlive a restart, like how far polling has come."""

from typing import Any

from sqlalchemy import select, update

from results.store.database import Database, insert_missing
from results.store.integration_tables import marks


class Marks:
    def __init__(self, database: Database, owner: str) -> None:
        self._database = database
        self._prefix = f"{owner} "

    def get(self, name: str) -> Any:
        with self._database.read() as connection:
            return connection.scalar(select(marks.c.value).where(marks.c.name == self._prefix + name))

    def set(self, name: str, value: Any) -> None:
        with self._database.write() as connection:
            if not insert_missing(connection, marks, [{"name": self._prefix + name, "value": value}]):
                connection.execute(update(marks).where(marks.c.name == self._prefix + name).values(value=value))

    def first(self, name: str, value: Any) -> Any:
        """The value that it was first given."""
        with self._database.write() as connection:
            insert_missing(connection, marks, [{"name": self._prefix + name, "value": value}])
        return self.get(name)
