"""The jobs that evaluate recipes, rank features and train models."""
