"""The two-stage model of per-residue tasks: a ridge projection of the features, then an estimator on its context."""
