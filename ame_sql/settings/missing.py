"""What is said of rows without a treatment or an outcome, in a match and in scores alike."""

from collections.abc import Iterator

from ame_sql.errors import InputError


def check_outcomes(
    name: str,
    lacking: int,
    missing_outcome: str,
    what: str = "source",
    *,
    has_classes: bool = False,
) -> None:
    """Refuse the rows `lacking` an outcome, unless `missing_outcome` says what they mean."""
    problem = f"The outcome {name!r} is NULL, NaN or infinite in {lacking:,} row(s) of the {what}."
    if lacking and missing_outcome == "error":
        raise InputError(
            f"{problem} Set missing_outcome to 'drop' to leave them out, or to 'zero' if "
            "no value means zero, as after a LEFT JOIN."
        )
    if lacking and missing_outcome == "zero" and has_classes:
        raise InputError(f"{problem} Classes have no zero: set missing_outcome to 'drop'.")


def missing_notes(no_treatment: int, no_outcome: int, missing_outcome: str) -> Iterator[str]:
    if no_treatment:
        yield f"{no_treatment:,} row(s) have a missing treatment, and were left out."
    if no_outcome:
        fate = "counted as zero" if missing_outcome == "zero" else "left out"
        yield f"{no_outcome:,} row(s) have a missing outcome, and were {fate}."
