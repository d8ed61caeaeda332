"""The stated limits. Input past one is refused before the heavy work."""

COVARIATES = 1_000
LEVELS = 1_000_000  # of one covariate
HOLDOUT_ROWS = 2_000_000
CLASSES = 50  # of an outcome
TERMS = 1_000  # of the propensity model
DIMENSIONS = 200  # of the Mahalanobis distance
SUBGROUPS = 1_000
MODEL_TERMS = 500  # of an outcome model
MODEL_CELLS = 100_000_000  # its units times its terms
