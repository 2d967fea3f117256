"""Families computed from the sequence alone."""
