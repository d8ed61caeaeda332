"""The plots of a result, and which results each applies to."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ame_sql.errors import InputError, listing, require
from ame_sql.settings.effects import Effects

if TYPE_CHECKING:
    from ame_sql.report.data import ReportData
    from ame_sql.report.plots.canvas import Plot

FORMATS = (".png", ".svg", ".pdf")


class Kind(NamedTuple):
    """The function of its name in `match` draws it."""

    question: str
    reading: str  # how to read it, for someone who is not a statistician
    methods: tuple[str, ...] = ()  # none for all
    compares_outcomes: bool = False


KINDS = {
    "balance": Kind(
        "Are the compared units alike?",
        "Each row is a covariate. The further right its dot, the more the treated and the controls "
        "differ on it. A good match brings every solid dot into the green band.",
    ),
    "overlap": Kind(
        "Were there similar units to compare?",
        "The score sums up how much a unit looks like the treated. Where one side has units and "
        "the other has few, there is little to compare, and units go unmatched.",
        ("nearest", "optimal"),
    ),
    "match_quality": Kind(
        "How close are the matches?",
        "Units are matched on every covariate where that is possible, and then on fewer. The more "
        "of them stand to the left, the closer the matches.",
        ("flame", "dame", "exact"),
    ),
    "sensitivity": Kind(
        "Could something unmeasured explain it?",
        "Gamma is how many times greater one unit's odds of treatment might be than its match's, "
        "for reasons not in the data. Once the solid line passes 0.05, chance could explain the "
        "finding. The further right that happens, the sturdier it is.",
        compares_outcomes=True,
    ),
    "cate_density": Kind(
        "How much do the groups differ?",
        "Each group gives its own difference between treated and controls (its CATE), and the "
        "line marks the average effect. Much of the spread is the noise of small groups, so it "
        "overstates how much the true effect varies.",
        compares_outcomes=True,
    ),
    "cate_by_size": Kind(
        "Do the large groups agree?",
        "Small groups scatter widely by chance. Large ones should settle near the line; one that "
        "stays far from it may be a kind of unit that responds differently.",
        compares_outcomes=True,
    ),
    "dropped": Kind(
        "Which covariates were given up?",
        "Each round matches the units that are left, without some covariates. Those that matter "
        "least go first.",
        ("flame", "dame"),
    ),
    "pe": Kind(
        "What did giving them up cost?",
        "The upper line rises when a round goes without a covariate that matters. The bars show "
        "how much of the remaining pool each round matched.",
        ("flame", "dame"),
    ),
    "forest": Kind(
        "How much of the difference is an effect?",
        "The hollow dot is the plain difference between treated and untreated. The solid dot is "
        "the difference among similar units, and its line is the 95% interval. The gap between the "
        "dots is owed to who was treated, and who matched.",
    ),
}


def check_matplotlib() -> None:
    require("plots", "A plot or report", "matplotlib")


def applicable(data: ReportData) -> list[str]:
    return [kind for kind in KINDS if not any(_obstacles(data, kind))]


def draw(data: ReportData, kind: str) -> Plot:
    for obstacle in _obstacles(data, kind):
        raise InputError(
            f"The plot {kind!r} does not apply: {obstacle}. "
            f"This result has {listing(applicable(data), len(KINDS))}."
        )
    check_matplotlib()
    from ame_sql.report.plots import match

    figure: Plot = getattr(match, kind)(data)
    return figure


def plot(data: ReportData, kind: str) -> Plot:
    """A figure by itself, with the title that was asked for."""
    if kind != "forest" and data.asked.questions != Effects():
        raise InputError(
            f"The plot {kind!r} takes no outcomes, ratios, by, source or missing_outcome. "
            "Leave them out, or draw 'forest'."
        )
    figure = draw(data, kind)
    if data.asked.title:
        figure.retitle(data.asked.title)
    return figure


def _obstacles(data: ReportData, kind: str) -> Iterator[str]:
    run, methods = data.run, KINDS[kind].methods
    if methods and run.method not in methods:
        yield f"it is for {', '.join(methods[:-1])} and {methods[-1]}, not {run.method}"
    if kind == "overlap" and "log_likelihood" not in run.details:
        yield "this match used no score"
    if KINDS[kind].compares_outcomes or kind == "forest":
        if not (run.outcome or (kind == "forest" and data.answers)):
            yield "this match has no outcome"
        elif run.outcome and run.outcome.classes and kind != "forest":
            yield "the outcome has several classes; name one with positive"
        if not run.n_groups:
            yield "no units matched"
        elif run.withheld:
            yield "the arms do not overlap"
        elif kind == "forest" and run.outcome and not data.answers:
            yield "no matched unit has these outcomes"
    if kind == "sensitivity" and (run.spec.cluster or run.spec.is_weighted):
        yield "the units are clustered or weighted"
    if kind == "sensitivity" and data.is_overlapping:
        yield "the groups share units; match without replacement"
