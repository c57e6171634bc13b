import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from results.store.database import REVISION, Database, StoreError
from results.store.integration_tables import metadata


def test_the_migrations_build_the_schema_that_the_code_expects(database):
    with database.read() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == REVISION
        assert compare_metadata(context, metadata) == []


def test_a_newer_store_is_refused(tmp_path):
    database = Database(tmp_path / "store")
    with database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '999'"))
    database.close()
    with pytest.raises(StoreError, match="a newer Kernelfarm wrote it"):
        Database(tmp_path / "store")
