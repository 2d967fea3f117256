"""Supervised motif discovery: ``counts`` works on plain arrays, and ``estimator`` wraps it for scikit-learn."""
