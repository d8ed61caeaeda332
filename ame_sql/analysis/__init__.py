"""Weights, effects and balance, for the groups of any method."""
