"""Read users' files, and join their annotations to proteins. Shared by ``ingest`` and ``predict``."""
