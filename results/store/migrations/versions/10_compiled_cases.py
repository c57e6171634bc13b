"""The number of an op's cases that compiled on a compile-only device."""

import sqlalchemy as sa
from alembic import op

revision = "10"
down_revision = "9"


def upgrade() -> None:
    op.add_column("op_summaries", sa.Column("compiled", sa.Integer(), nullable=True))
