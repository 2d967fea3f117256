"""The built-in model: heads on ESM-2's hidden states, and reference indexes of SCOPe and CATH."""
