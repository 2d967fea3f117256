"""The types of prediction problem: how each encodes its target, and scores and reports its predictions."""
