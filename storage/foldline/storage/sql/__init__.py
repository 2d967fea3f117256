"""Read-only SQL over a store."""
