"""Feature families: functions from a batch of proteins to a matrix."""
