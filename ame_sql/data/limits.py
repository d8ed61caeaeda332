"""The stated limits. Input past one is refused before the heavy work."""

from ame_sql.errors import InputError

COVARIATES = 1_000
LEVELS = 1_000_000  # of one covariate
LEVELS_UNASKED = 100  # of a number, or of mostly distinct texts, to be read as categories
PERIODS = 5_000  # of a date binned by the calendar
HOLDOUT_ROWS = 2_000_000
CLASSES = 50  # of an outcome
TERMS = 1_000  # of the propensity model
DIMENSIONS = 200  # of the Mahalanobis distance
SUBGROUPS = 1_000
MODEL_TERMS = 500  # of an outcome model
MODEL_CELLS = 100_000_000  # its units times its terms
ACTIONS = 20  # of a rule, and arms of a treatment
FEATURE_LEVELS = 1_000  # of one category, in a rule
MODEL_COLUMNS = 2_000  # numbers and levels together, likewise
SEARCH_SECONDS = 3_600  # as estimated for an optimal tree
MAGNITUDE = 1e150  # of a number, so that sums of its squares stay finite


def check_magnitude(name: str, largest: float | None, *, is_covariate: bool = False) -> None:
    if largest and abs(largest) > MAGNITUDE:
        raise InputError(
            f"{name!r} has a value of about {abs(largest):.3g}, too large to compute with; the "
            f"limit is {MAGNITUDE:g}. If it stands for no value, make it NULL; else rescale it.",
            **{"exclude": [name]} if is_covariate else {},
        )
