"""Families computed from a position-specific scoring matrix (PSSM)."""
