"""The matching methods. Each gives the groups of a design."""
