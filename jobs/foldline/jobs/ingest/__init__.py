"""Store users' proteins and annotations as dataset versions."""
