"""Features of predicted secondary structure."""
