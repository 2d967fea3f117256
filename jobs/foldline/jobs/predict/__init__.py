"""Apply a ``Predictor`` to files or to a dataset, and write its predictions."""
