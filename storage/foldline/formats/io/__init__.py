"""Locations, downloads, archives and atomic output: bytes and text, whatever their format."""
