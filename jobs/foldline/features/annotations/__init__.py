"""Families of GO terms, PROSITE patterns and MEME motifs."""
