"""Estimators, tasks, metrics and model serialization, on arrays. Nothing here reads a store."""
