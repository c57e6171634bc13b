"""An op's error in each dtype."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column("op_summaries", sa.Column("tolerance_by_dtype", sa.JSON(none_as_null=True), nullable=True))
