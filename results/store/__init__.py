"""The store: SQLite or PostgreSQL, through SQLAlchemy, with its schema under Alembic."""
