"""An op's fallbacks, error and conformance."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.add_column("op_summaries", sa.Column("fallbacks", sa.JSON(none_as_null=True), nullable=True))
    for name in ("error", "tolerance_used"):
        op.add_column("op_summaries", sa.Column(name, sa.Float(), nullable=True))
    for name in ("conforming", "mismatching"):
        op.add_column("op_summaries", sa.Column(name, sa.Integer(), nullable=True))
