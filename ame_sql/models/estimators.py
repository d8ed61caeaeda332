"""Running the user's scikit-learn estimators."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sklearn.base import clone
from threadpoolctl import threadpool_limits

from ame_sql.errors import AmeError, InputError


def fresh_copy(estimator: Any, seed: int) -> Any:
    """An unfitted copy, seeded wherever the user left that open."""
    model = clone(estimator)
    unseeded = [
        k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
    ]
    return model.set_params(**dict.fromkeys(unseeded, seed % 2**32))


@contextmanager
def running(option: str) -> Iterator[None]:
    """Fit or apply a model, and name its option if it fails."""
    try:
        with threadpool_limits(1, user_api="blas"):  # scipy's own, which loads after a run starts
            yield
    except AmeError:
        raise
    except Exception as error:
        raise InputError(f"The model of {option} failed: {error}") from error
