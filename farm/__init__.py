"""Who runs what, and when: configuration, planning, Celery, the HTTP API and the command line."""
