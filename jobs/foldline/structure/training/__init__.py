"""Train and evaluate the built-in model. Fitting its networks requires PyTorch (the ``train`` extra)."""
