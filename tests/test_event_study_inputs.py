"""A study over time reads panels and event logs as people have them, and says what is amiss."""

import numpy as np
import pandas as pd
import pytest

import ame_sql
from tests.support import read

PLAIN = {"time": "period", "adopted": "adopted", "method": "exact", "lags": 0}
ROWS = read("panel.csv").query("id <= 80")


def estimates(study):
    return study.by_cohort()[["relative_period", "estimate", "std_error"]].to_numpy()


@pytest.fixture(scope="module")
def expected():
    return estimates(ame_sql.event_study(ROWS, **PLAIN))


def dated(starts, delay):
    """The panel with these dates for its periods. Adoption is so many days from a period's date."""
    by_period = dict(enumerate(starts, 1))
    adopted = pd.to_datetime(ROWS.adopted.map(by_period)) + pd.Timedelta(days=delay)
    return ROWS.assign(period=ROWS.period.map(by_period), adopted=adopted)


@pytest.mark.parametrize(
    ("frequency", "delay", "said"),
    [
        ("MS", 27, "9 months in UTC, from 2023-11-01"),
        ("ME", -20, "9 months in UTC, from 2023-11-01"),
        ("QE", -80, "9 quarters in UTC, from 2023-10-01"),
        ("YS-JUL", 300, "9 years in UTC, from 2024-07-01"),
        ("W-SUN", 6, "9 weeks that start on Sunday in UTC, from 2023-11-05"),
        ("D", 0, "9 days in UTC, from 2023-11-01"),
    ],
)
def test_a_panels_dates_show_its_periods(expected, frequency, delay, said):
    rows = dated(pd.date_range("2023-11-01", periods=9, freq=frequency), delay)
    study = ame_sql.event_study(rows, **PLAIN)
    np.testing.assert_allclose(estimates(study), expected)
    assert said in str(study)
    assert study.by_cohort().period.min() == pd.Timestamp(said[-10:])


def test_the_ends_of_half_years_stand_for_them(expected):
    rows = dated(pd.date_range("2020-06-30", periods=9, freq="6ME"), -100)
    np.testing.assert_allclose(estimates(ame_sql.event_study(rows, **PLAIN)), expected)


def test_dates_that_may_be_meant_otherwise_are_pointed_out(expected):
    def in_zone(zone):
        rows = dated(pd.date_range("2023-11-01", periods=9, freq="MS", tz=zone), 14)
        return ame_sql.event_study(rows, **PLAIN)

    np.testing.assert_allclose(estimates(in_zone("America/Chicago")), expected)
    with pytest.raises(ame_sql.InputError, match=r"such as 23:00 UTC.* local dates"):
        in_zone("Europe/Berlin")
    sundays = dated(pd.date_range("2023-11-01", periods=9, freq="W"), 0)
    assert "the Sunday on which" in " ".join(str(ame_sql.event_study(sundays, **PLAIN)).split())


def test_every_other_year_is_a_period(expected):
    rows = ROWS.assign(period=2000 + 2 * ROWS.period, adopted=1999 + 2 * ROWS.adopted)
    np.testing.assert_allclose(estimates(ame_sql.event_study(rows, **PLAIN)), expected)


def log_of(rows):
    """Two events for each row with an outcome, at the very ends of its week."""
    events = rows.loc[rows.outcome != 0, ["id", "period", "outcome"]].eval("outcome = outcome / 2")
    return pd.concat([events, events.assign(period=events.period + pd.Timedelta("6D 23:59:00"))])


def test_events_are_summed_into_weeks_in_utc_with_zero_for_none(engine):
    rows = dated(pd.date_range("2024-01-01", periods=9, freq="7D", tz="UTC"), 3)
    rows = rows.assign(
        outcome=rows.outcome * (np.arange(len(rows)) % 4 > 0), id=rows.id.map("u{}".format)
    )
    events = log_of(rows)
    stray = events[:1].assign(id="nobody")
    edges = events[:2].assign(period=pd.to_datetime(["2023-12-30", "2024-03-05"], utc=True))
    events = pd.concat([events, stray, edges])
    events["period"] = events.period.dt.tz_convert("Asia/Tokyo")
    units = engine.put("units", rows.groupby("id", as_index=False).adopted.first())
    options = PLAIN | {"events": engine.put("events", events), "every": "week", "db": engine.db}
    with ame_sql.event_study(units, **options) as study:
        np.testing.assert_allclose(estimates(study), estimates(ame_sql.event_study(rows, **PLAIN)))
        assert study.to_dict()["notes"] == [
            "The events end on 2024-03-05, so the period from 2024-03-04 is only partly observed, "
            "and was left out.",
            "The events begin on 2023-12-30, so the period from 2023-12-25 is only partly "
            "observed, and was left out.",
            "1 event(s) have an id that is not in the source: left out.",
        ]
        assert "9 weeks that start on Monday in UTC" in str(study)


def test_files_of_units_and_of_monthly_sums_lose_no_month(expected, tmp_path):
    rows = dated(pd.date_range("2024-01-01", periods=9, freq="MS"), 10)
    rows.groupby("id").adopted.first().to_csv(units := tmp_path / "units.csv")
    rows[["id", "period", "outcome"]].to_csv(events := tmp_path / "events.csv", index=False)
    study = ame_sql.event_study(units, events=events, every="month", **PLAIN)
    np.testing.assert_allclose(estimates(study), expected)


def test_gaps_and_changing_covariates_give_the_estimate_worked_by_hand():
    random = np.random.default_rng(0)
    rows = ROWS.assign(plan=random.choice(["a", "b", None], len(ROWS))).sample(
        frac=0.8, random_state=0
    )
    study = ame_sql.event_study(rows, covariates="plan", **PLAIN)
    assert f"unbalanced: {len(ROWS) - len(rows)} unit-period(s)" in str(study)
    for cell in study.by_cohort().itertuples():
        before, now = (
            rows[rows.period == t].set_index("id") for t in (cell.cohort - 1, cell.period)
        )
        both = before.assign(change=now.outcome - before.outcome).dropna(subset="change")
        both = both.fillna({"plan": "none"})
        controls = (
            both[~(both.adopted <= max(cell.period, cell.cohort))].groupby("plan").change.mean()
        )
        adopters = both[both.adopted == cell.cohort]
        gaps = (adopters.change - adopters.plan.map(controls)).dropna()
        assert (cell.estimate, cell.n_treated) == pytest.approx((gaps.mean(), len(gaps)))


def test_who_was_left_out_is_counted():
    rows = ROWS.assign(adopted=ROWS.adopted.mask(ROWS.id <= 3, 1).mask(ROWS.id.isin([4, 5, 6]), 5))
    rows = rows.assign(plan=rows.id == 6).query("not (id in [4, 5] and period < 5)")
    study = ame_sql.event_study(rows.query("period < 9 or id < 20"), covariates="plan", **PLAIN)
    found = study.to_dict()
    assert (found["n_already"], found["n_no_history"], found["n_unmatched"]) == (3, 2, 1)
    assert not study.members().unit_id.isin([1, 2, 3]).any()
    assert "The last period, 9, has 19 rows against 80" in str(study)


def test_one_cohort_and_two_periods_are_enough():
    rows = ROWS.query("period in [3, 4]")
    wide = rows.pivot_table("outcome", "id", "period")
    change = (wide[4] - wide[3]).groupby(rows.groupby("id").adopted.first() == 4).mean()
    for method in ("exact", "flame"):
        study = ame_sql.event_study(rows, **PLAIN | {"method": method})
        assert study.effects().estimate[0] == pytest.approx(change[True] - change[False])
        assert "No placebo test" in str(study)
    with pytest.raises(ame_sql.InputError, match=r"needs two earlier periods \(one, with lags=0"):
        ame_sql.event_study(rows, time="period", adopted="adopted")


def test_a_correction_that_cannot_be_fitted_is_reported():
    options = {"time": "period", "adopted": "adopted"}
    assert "too few controls" in str(ame_sql.event_study(ROWS.query("id <= 14"), **options))
    assert "too few controls" not in str(ame_sql.event_study(read("panel.csv"), **options))


def first_row(column, value):
    return ROWS.assign(**{column: ROWS[column].mask(ROWS.index == 0, value)})


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (pd.concat([ROWS, ROWS[:1]]), {}, "The unit '1' has several rows in one period"),
        (first_row("adopted", 2), {}, "The unit '1' has more than one value of 'adopted'"),
        (ROWS.assign(adopted=ROWS.adopted.where(ROWS.period > 4)), {}, "counting NULL"),
        (ROWS.assign(adopted=np.nan), {}, "no unit adopts"),
        (ROWS.dropna(), {"controls": "never"}, "controls that never adopt"),
        (first_row("period", None), {}, "'period' is NULL in 1 row"),
        (first_row("id", None), {}, "'id' is NULL in 1 row"),
        (first_row("outcome", np.inf), {}, "Set missing_outcome"),
        (ROWS.eval("period = period / 2"), {}, "holds 0.5"),
        (ROWS.eval("period = period + 202400"), {}, "dates written as numbers"),
        (first_row("period", 10**6), {}, "spans 1,000,000 periods"),
        (ROWS.astype({"period": str}), {}, "must hold whole numbers or dates"),
        (ROWS.assign(adopted=pd.Timestamp("2024")), {}, "must hold numbers, as 'period' does"),
        (ROWS.astype({"outcome": str}), {}, "must hold numbers or booleans"),
        (ROWS, {"every": "week"}, "every needs dates"),
        (ROWS, {"cluster": "period"}, "cluster: The unit '1'"),
        (ROWS, {"covariates": "adopted"}, "cannot be matched on"),
        (ROWS, {"covariates": "id"}, "cannot be matched on"),
        (ROWS, {"covariates": "outcome"}, "looks continuous. Use method='flame'"),
        (ROWS, {"events": ROWS}, "must be unique"),
        (ROWS, {"method": "nearest"}, "Raise lags"),
        (
            ROWS.assign(x=ROWS.adopted.isna()),
            {"covariates": "x", "controls": "never"},
            "No adopter has a match",
        ),
        (ROWS[:0], {}, "has no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(rows, options, message):
    with pytest.raises(ame_sql.InputError, match=message):
        ame_sql.event_study(rows, **PLAIN | options)


def test_a_result_never_replaces_its_events(duck):
    options = PLAIN | {"db": duck.db, "into": "study"}
    ame_sql.event_study(ROWS, **options)
    events = "SELECT unit_id AS id, group_id AS period, weight AS outcome FROM study_members"
    with pytest.raises(ame_sql.InputError, match="which into would replace"):
        ame_sql.event_study(ROWS.drop_duplicates("id"), events=events, **options)


def test_a_panel_without_a_header_is_read_by_its_column_names(expected, tmp_path):
    ROWS.to_csv(path := tmp_path / "panel.csv", index=False, header=False)
    study = ame_sql.event_study(path, column_names=list(ROWS), **PLAIN)
    np.testing.assert_allclose(estimates(study), expected)
