"""Families computed from the hidden states of a protein language model."""
