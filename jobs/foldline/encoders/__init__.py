"""Protein language models: the ``Encoder`` interface and its implementations."""
