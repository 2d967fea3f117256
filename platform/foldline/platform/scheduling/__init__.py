"""Scheduled retraining: claim a tick, train a candidate, and compare it with the current model."""
