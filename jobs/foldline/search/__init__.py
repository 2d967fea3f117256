"""Sequence comparison: alignment, seed prefilters, homology linkage, and the PSI-BLAST and MMseqs2 wrappers."""
