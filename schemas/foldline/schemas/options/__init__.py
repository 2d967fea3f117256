"""One options model per operation. The command, the ``Workspace`` method and the job step all derive from it."""
