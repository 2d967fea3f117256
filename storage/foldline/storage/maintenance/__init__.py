"""Inspection, repair, compaction and purging of a store."""
