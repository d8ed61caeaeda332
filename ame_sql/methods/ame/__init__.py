"""Almost-exact matching: FLAME, DAME and exact."""
