"""Benchmarks and coverage move out of a run's conclusion; snapshots and trends; recorded runs."""

import sqlalchemy as sa
from alembic import op

from results.store import details
from results.store.tables import Packed

revision = "4"
down_revision = "3"


def upgrade() -> None:
    _create_table_of_runs(
        "benchmarks",
        sa.Column("op", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("by_dtype", sa.Text(), nullable=False),
        sa.Column("bandwidth", sa.Float(), nullable=True),
        sa.Column("cases", sa.LargeBinary(), nullable=False),
        key=("run", "op", "device"),
    )
    _create_table_of_runs("coverages", sa.Column("files", sa.LargeBinary(), nullable=False))
    _create_table_of_runs(
        "snapshots",
        sa.Column("figures", sa.LargeBinary(), nullable=False),
        sa.Column("files", sa.LargeBinary(), nullable=False),
    )
    _create_table_of_runs(
        "trends",
        sa.Column("time", sa.DateTime(), nullable=False),
        sa.Column("devices", sa.LargeBinary(), nullable=False),
    )
    op.add_column("runs", sa.Column("recorded", sa.Boolean(), nullable=True))
    for table, columns in (
        ("benchmarks", ["op", "device", "run"]),
        ("findings", ["opens", "new", "run"]),
        ("findings", ["kind", "op", "run"]),
        ("runs", ["library", "imported", "recorded"]),
    ):
        op.create_index(op.f("_".join(["ix", table, *columns])), table, columns, unique=False)

    connection, runs = op.get_bind(), sa.table("runs", sa.column("id"), sa.column("conclusion", Packed))
    for run_id in connection.scalars(sa.select(runs.c.id).where(runs.c.conclusion.is_not(None))).all():
        conclusion = connection.execute(sa.select(runs.c.conclusion).where(runs.c.id == run_id)).scalar_one()
        details.store(connection, run_id, conclusion)
        connection.execute(sa.update(runs).where(runs.c.id == run_id).values(conclusion=details.without(conclusion)))


def _create_table_of_runs(name: str, *columns: sa.schema.SchemaItem, key: tuple[str, ...] = ("run",)) -> None:
    op.create_table(
        name,
        sa.Column("run", sa.Integer(), nullable=False),
        *columns,
        sa.ForeignKeyConstraint(["run"], ["runs.id"], name=op.f(f"fk_{name}_run")),
        sa.PrimaryKeyConstraint(*key, name=op.f(f"pk_{name}")),
    )
