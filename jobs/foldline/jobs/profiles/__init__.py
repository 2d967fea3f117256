"""Compute the inputs that proteins lack: profiles, predicted secondary structure and transferred GO terms."""
