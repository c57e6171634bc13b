"""Stores each environment's list of packages once, because it is too long to repeat for every job."""

from dataclasses import replace

from sqlalchemy import Connection

from results.model.environments import Environment
from results.store.database import Database, insert_missing
from results.store.integration_tables import marks
from results.store.saved_values import SavedValues

OWNER = "(packages)"


def save_packages(connection: Connection, environment: Environment) -> None:
    if environment.installed:
        insert_missing(connection, marks, [{"name": f"{OWNER} {environment.packages}", "value": environment.installed}])


def with_packages(database: Database, environment: Environment) -> Environment:
    installed = SavedValues(database, OWNER).get(environment.packages) or ()
    return replace(environment, installed=tuple(map(tuple, installed)))
