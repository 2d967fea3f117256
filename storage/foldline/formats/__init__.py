"""One reader or writer per external format."""
