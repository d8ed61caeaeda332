"""Studies over time: a panel, each cohort matched to its risk set, and the effects by period."""
