"""Greedy, optimal and full matching of arrays in memory."""
