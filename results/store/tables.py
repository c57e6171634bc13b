"""The store's schema. Every change here needs a migration, and a test checks that the two agree."""

import json
import zlib
from datetime import UTC, datetime
from functools import partial
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.schema import SchemaItem

from results.store.database import parse_json

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
    }
)


class Packed(TypeDecorator[Any]):
    """A column of compressed JSON, for values that are only ever read whole."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes | None:
        return None if value is None else zlib.compress(json.dumps(value, separators=(",", ":")).encode())

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else parse_json(zlib.decompress(value))


class Moment(TypeDecorator[datetime]):
    """A column for a time in UTC. SQLite's own type would drop the time zone."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


# A column that is NOT NULL, and a column of the primary key.
required = partial(Column, nullable=False)
key = partial(Column, primary_key=True)


def _per_run(name: str, *items: SchemaItem) -> Table:
    """Defines a table whose primary key starts with the run's id."""
    return Table(name, metadata, key("run", ForeignKey("runs.id")), *items)


runs = Table(
    "runs",
    metadata,
    key("id", Integer),
    required("uid", String(32), unique=True),  # Identifies the run in every store that holds it.
    required("imported", Boolean),
    required("library", Text),
    required("repository", Text),
    required("commit", String(64)),
    required("is_history", Boolean),
    Column("previous", ForeignKey("runs.id")),  # The nearest earlier run on this commit or an ancestor.
    required("request", Packed),
    required("created_at", Moment),
    Column("finished_at", Moment),
    Column("verdict", String(16)),
    Column("conclusion", Packed),  # The report, without its findings, ops, benchmarks and coverage.
    Column("followed_up", Boolean),  # False until the farm has checked its timing history and looked for culprits.
    Column("recorded", Boolean),  # True for a run that was recorded on another machine and shipped with the package.
    Index(None, "library", "commit"),
    Index(None, "library", "imported", "recorded"),
)
IS_FINISHED = runs.c.verdict.is_not(None)

jobs = Table(
    "jobs",
    metadata,
    key("id", Integer),
    required("run", ForeignKey("runs.id"), index=True),
    required("device", Text),
    required("side", String(8)),
    required("task", Packed),
    required("is_retry", Boolean),
    required("reusable", Boolean),
    required("state", String(8), index=True),
    required("attempt", Integer),
    Column("leased_until", Moment),
    Column("fault", Text),
    Column("fault_code", String(16)),
    Column("conditions", String(64), index=True),  # A job can reuse the results of one with the same digest.
    Column("reused_from", ForeignKey("jobs.id")),
    Column("environment", Packed),
    Column("queued_at", Moment),
    Column("estimate", Packed),
)

attempts = Table(
    "attempts",
    metadata,
    key("job", ForeignKey("jobs.id")),
    key("number", Integer),
    required("worker", Text),
    Column("environment", Packed),
    required("started_at", Moment),
    Column("ended_at", Moment),
    Column("fault", Text),
    required("expected", Integer),
    required("tried", Integer),
    Column("log", Packed),
    Column("results", Packed),  # See `packing`.
)

# Results as they arrive. An attempt's batches are packed into its row when it ends.
batches = Table(
    "batches",
    metadata,
    key("job", ForeignKey("jobs.id")),
    key("attempt", Integer),
    key("number", Integer),
    required("results", Packed),
)

# The first failing case of each op, for showing while its run is in progress. The run's report replaces these rows.
early_failures = _per_run(
    "early_failures",
    key("device", Text),
    key("job", String(16)),  # The kind of job.
    key("op", Text),  # Empty for a failure of no single op.
    required("failure", Packed),
)

cases = Table(
    "cases",
    metadata,
    key("id", Integer),
    required("digest", String(32)),
    required("description", Text),
    UniqueConstraint("digest"),
)

findings = Table(
    "findings",
    metadata,
    key("id", Integer),
    required("run", ForeignKey("runs.id"), index=True),
    required("kind", String(16)),
    Column("op", Text),
    required("device", Text),
    required("new", Boolean),
    required("missed", Boolean),
    required("opens", Boolean),  # The finding was not already open before this run.
    required("rest", Packed),
    Index(None, "opens", "new", "run"),
    Index(None, "kind", "op", "run"),
)

fixes = Table(
    "fixes",
    metadata,
    key("finding", ForeignKey("findings.id")),
    key("run", ForeignKey("runs.id")),
)

# The cases of open findings that have a new id from this run on. See `Rename`.
renames = _per_run("renames", required("entries", Packed))

# The ops that a run could not judge, and the unjudged ops of earlier runs that it judged. See `Unjudged`.
unjudged = _per_run("unjudged", required("added", Packed), required("closed", Packed))

op_summaries = _per_run(
    "op_summaries",
    key("op", Text),
    key("device", Text),
    required("origin", String(16)),
    *(Column(name, Integer) for name in ("passed", "failed", "skipped", "flaky", "unsupported", "benchmarks")),
    *(Column(name, Float) for name in ("speedup", "worst_speedup")),
    *(Column(name, Integer) for name in ("statements", "executed")),
    Column("status", Text),
    *(Column(name, JSON(none_as_null=True)) for name in ("fallbacks", "tolerance_by_dtype", "cases_by_dtype")),
    *(Column(name, Float) for name in ("error", "tolerance_used")),
    *(Column(name, Integer) for name in ("conforming", "mismatching", "compiled")),
)

removals = _per_run("removals", key("op", Text))

sources = Table(
    "sources",
    metadata,
    key("blob", String(64)),
    required("text", Packed),
)

observations = Table(
    "observations",
    metadata,
    key("library", Text),
    key("device", Text),
    key("op", Text),
    required("seen", Packed),
)

# The full text of each imported file, so that nothing in it is lost and it is not imported twice.
imported_files = Table(
    "imported_files",
    metadata,
    key("digest", String(64)),  # Covers the content, library, device and commit.
    required("run", ForeignKey("runs.id"), index=True),
    required("name", Text),
    required("text", Packed),
)

submissions = Table(
    "submissions",
    metadata,
    key("id", Integer),
    required("library", Text),
    Column("key", Text),
    required("source", String(16)),
    Column("line", Text),  # A newer submission with the same value cancels this one. For example "pull/12".
    Column("branch", Text),
    required("head", String(64)),
    required("request", Packed),
    required("state", String(16), index=True),
    Column("run", ForeignKey("runs.id"), index=True),
    Column("problem", Text),
    required("created_at", Moment),
    UniqueConstraint("library", "key"),
    Index(None, "library", "line"),
    Index(None, "library", "branch", "source"),
)

tokens = Table(
    "tokens",
    metadata,
    key("name", Text),
    required("role", String(16)),
    required("forks", Boolean),
    required("digest", String(64)),
    required("created_at", Moment),
)

workers = Table(
    "workers",
    metadata,
    key("name", Text),
    required("pulse", Packed),  # The latest `Heartbeat`.
    required("seen_at", Moment),
    required("draining", Boolean),
)

decisions = Table(
    "decisions",
    metadata,
    key("library", Text),
    key("key", Text),
    required("decision", Packed),
)

# The culprits that bisection found. A finding of a run that spans a single commit needs no row.
blames = Table(
    "blames",
    metadata,
    key("finding", ForeignKey("findings.id")),
    required("library", Text),
    Column("commit", String(64)),
    required("blame", Packed),
    Index(None, "library", "commit"),
)

# Each benchmark case's time at each run of a branch history, for finding steps and gradual slowdowns.
timings = _per_run(
    "timings",
    key("op", Text),
    key("device", Text),
    required("environment", Text),  # As worded for people.
    required("times", Packed),  # Microseconds on the device, by case.
    Index(None, "op", "device", "run"),
)

# The large parts of a report, so that a page reads only what it shows. See `details`.
benchmarks = _per_run(
    "benchmarks",
    key("op", Text),
    key("device", Text),
    required("by_dtype", Text),  # The speedup for each dtype, as JSON.
    Column("bandwidth", Float),  # The memory bandwidth of the best case, in GB/s.
    required("cases", Packed),
    Index(None, "op", "device", "run"),
)

coverages = _per_run("coverages", required("files", Packed))

# These two tables are derived from the others, and are not exported. See `states`.
snapshots = _per_run("snapshots", required("figures", Packed), required("files", Packed))

trends = _per_run(
    "trends",
    required("time", Moment),  # The time of the run's commit.
    required("devices", Packed),
)
