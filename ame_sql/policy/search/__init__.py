"""The exact search for the best policy tree, in memory. Only `tree` imports without numba."""
