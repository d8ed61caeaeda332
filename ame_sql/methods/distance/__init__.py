"""Matching on a distance: propensity scores, greedy and optimal matching."""
