"""A look at the matched units for what a balance table cannot show: imbalance over the many levels
of a covariate or in a product of covariates, and arms that do not overlap at all."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from ame_sql.data.responses import Outcome
from ame_sql.data.sample import Arrays, Floats, Sample, unpack
from ame_sql.data.units import Arms
from ame_sql.db.values import Record
from ame_sql.design.balance import verdict
from ame_sql.design.design import TARGETS, Design, DesignSpec, arms_of
from ame_sql.models.interactions import fit_with_products
from ame_sql.models.ridge import Fit, Matrix, fit_logistic, treated_share_terms
from ame_sql.models.terms import Cells, Term, main_terms, rows_to_fit

_LOTS = 2**24
_WEIGHTS = ("matched", "comparison_weight")
_ROWS_PER_ARM = 60_000
_ROWS_IF_EXACT = 5_000  # with nothing to correct, the model serves only the standard error
_ROWS_PER_LEVEL = 10
_ROWS_TO_SEARCH = 30_000
_LEAST_TO_JUDGE = 30  # units in each arm, for the overlap
_STRAYS = 2  # of an arm, which give the other no support
_LEAST_SUPPORT, _SLIVER = 0.1, 0.05  # of the estimand's units


@dataclass(frozen=True)
class Review:
    """A bounded sample of a design's matched rows. No other row's outcome is ever read."""

    design: Design
    estimand: str
    sample: Sample
    columns: Arrays  # of each row of `sample`, with its weights summed; see sql/design/sample.sql
    by_subgroup: Arrays  # the same for each row and subgroup, with the row's `index`
    totals: Record  # see sql/design/matched.sql

    @classmethod
    def of(cls, design: Design, estimand: str) -> Self:
        db, spec = design.db, design.spec
        totals = db.record("design/matched", design=design)
        most = rows_to_fit(spec.book, _ROWS_PER_ARM) if spec.inexact else _ROWS_IF_EXACT
        drawn = [_LOTS * most // max(totals[arm], most) for arm in ("control", "treated")]
        found = db.arrays("design/sample", design=design, lots=_LOTS, drawn=drawn)
        order = np.lexsort([found[name] for name in ("y", "subgroup", "treated", "draw")])
        found = {name: column[order] for name, column in found.items()}
        # A sum's last digits follow the order of its rows, which must not move the fit.
        found["comparison_weight"] = np.round(found["comparison_weight"], 12)
        # A row that serves several subgroups is fitted once, so that they add up to the whole.
        is_first = np.diff(found["subgroup"], prepend=found["subgroup"][:1]) == 0
        for name in ("draw", "treated"):
            is_first |= np.diff(found[name], prepend=-1) != 0
        index = np.cumsum(is_first) - 1
        columns = {name: column[is_first] for name, column in found.items()}
        columns |= {name: np.bincount(index, found[name]) for name in _WEIGHTS}
        sample = unpack(columns, spec.book)
        return cls(design, estimand, sample, columns, found | {"index": index}, totals)

    def weights_in(self, subgroup: int) -> list[Floats]:
        """Each row's `matched` and `comparison_weight`."""
        own = self.by_subgroup["subgroup"] == subgroup
        index, size = self.by_subgroup["index"][own], len(self.sample)
        return [np.bincount(index, self.by_subgroup[name][own], size) for name in _WEIGHTS]

    def centred(self, outcome: Outcome) -> Outcome:
        """With about the matched units' mean as its origin, and their variance."""
        if outcome.classes:
            return outcome
        variance = float(f"{self.totals[f'variance_{outcome.column}'] or 0:.6g}")
        step = 2.0 ** (math.frexp(math.sqrt(variance))[1] - 4)
        origin = round((self.totals[f"mean_{outcome.column}"] or 0) / step) * step
        return replace(outcome, origin=origin, variance=variance)

    def rate(self, arm: int) -> float:
        """The share of an arm that was sampled."""
        return np.count_nonzero(self.by_subgroup["treated"] == arm) / max(
            int(self.totals[Arms._fields[arm]]), 1
        )

    @property
    def spec(self) -> DesignSpec:
        return self.design.spec

    @cached_property
    def inexact(self) -> frozenset[int]:
        return frozenset(c.ordinal for c in self.spec.book if c.name in self.spec.inexact)

    @cached_property
    def terms(self) -> list[Term]:
        """With nothing to correct, only the well-observed categories, whose effects on the
        treatment's effect would otherwise be taken for noise."""
        covariates, most = self.spec.book.covariates, min(self.sample.sizes) / _ROWS_PER_LEVEL
        if not self.inexact:
            covariates = [c for c in covariates if len(c.labels) <= most]
        return main_terms(covariates, self.sample, self.sample.even())

    @cached_property
    def weights(self) -> Floats:
        """The estimand's, averaging 1 in each arm."""
        arm, targets = self.sample.treated.astype(int), np.array(TARGETS[self.estimand])
        weights = (
            targets[arm] * self.columns["matched"]
            + targets[1 - arm] * self.columns["comparison_weight"]
        )
        return np.asarray(
            weights * (np.bincount(arm) / np.maximum(np.bincount(arm, weights), 1e-300))[arm]
        )

    @property
    def products(self) -> list[Term]:
        """Those that tell the arms apart."""
        return self._arms[1] if self._arms else []

    @cached_property
    def many_levels(self) -> list[Term]:
        """The inexact categories of many levels, and any measure that tells the arms apart as a
        code would."""
        shown = self._arms[0].shown if self._arms else frozenset()
        random = (term for term in self.terms if term.is_random and term.ordinals <= self.inexact)
        return [term for term in random if isinstance(term.cells[0], Cells) or term in shown]

    def share_terms(self) -> Iterator[Term]:
        """They need every row's arm, since matching has evened out the matched rows' shares."""
        for term in self.many_levels:
            values = {"rows": self.design.rows, "factor": term.cells[0], "book": self.spec.book}
            found = self.design.db.arrays("design/level_counts", **values)
            rows, treated = (
                np.bincount(found["level"], found[n], term.size) for n in ("n_rows", "n_treated")
            )
            yield from treated_share_terms(term, rows, treated, self.sample)

    def imbalance(self, matters: Callable[[Term], bool] | None) -> list[Record]:
        """For each many-level covariate and each of `products`, the standardized difference of the
        worst mix of its cells, less what chance would give. Rows are as in the balance table.
        A mix of many cells seldom balances, so only the terms that `matters` picks count."""
        if not self._arms:
            return []
        terms = filter(matters, [*self.many_levels, *self.products])
        gaps = {term.name(self.spec.book): self._gap(term) for term in terms}
        return [
            {"covariate": name, "level": None, "smd_matched": gap, "verdict": verdict(gap)}
            for name, gap in gaps.items()
            if gap
        ]

    def separating(
        self, relevant: Callable[[], Collection[int]], eligible: Sequence[int] | None
    ) -> list[str]:
        """The covariates that put nearly all of the estimand's units beyond every unit that they
        are compared with, if any do. Only the strongest and the `relevant` count, since arms may
        differ on what has no bearing on the outcome. A sliver of the `eligible` units, such as
        those on the edge of a rule, gets no benefit of the doubt."""
        if not self._arms or self._support(self._arms[0].model.predict(self.sample)) > 0.5:
            return []
        strongest = self._by_strength()
        counted = {strongest[0], *relevant()}
        ordinals = [ordinal for ordinal in strongest if ordinal in counted]
        names = [self.spec.book.covariates[ordinal].name for ordinal in ordinals[:3]]
        arms = arms_of(self.estimand)
        matched = sum(self.totals[Arms._fields[arm]] for arm in arms)
        if eligible and matched < _SLIVER * sum(eligible[arm] for arm in arms):
            return names
        terms = [
            t
            for t in (*self.terms, *self.products)
            if t.ordinals <= {*ordinals} and not t.is_random
        ]
        logits = np.empty(len(self.sample))
        half = self._half()
        for seen, held in ((half, ~half), (~half, half)):  # so that no fit judges its own rows
            if not all(self.sample[seen].sizes):
                return []
            fit = fit_logistic(Matrix(terms, self.sample[seen]), self.weights[seen])
            logits[held] = fit.model.predict(self.sample[held])
        is_apart = self._support(logits) < _LEAST_SUPPORT
        return names * is_apart

    @cached_property
    def _arms(self) -> tuple[Fit, list[Term]] | None:
        """A model of which arm a matched unit is in."""
        sample, weights = self.sample[:_ROWS_TO_SEARCH], self.weights[:_ROWS_TO_SEARCH]
        if not self.inexact or min(sample.sizes) < _LEAST_TO_JUDGE:
            return None
        fit = partial(fit_logistic, weights=weights)
        return fit_with_products(fit, self.terms, self.spec.book.covariates, sample, weights)

    def _half(self) -> Floats:
        """Every other row, or every other cluster of each arm."""
        if (clusters := self.sample.clusters) is None:
            return np.asarray(np.arange(len(self.sample)) % 2 == 0)
        _, first, index = np.unique(clusters, return_index=True, return_inverse=True)
        rank = np.argsort(np.argsort(self.sample.treated[first], kind="stable"))
        return np.asarray(rank[index] % 2 == 0)

    def _by_strength(self) -> list[int]:
        assert self._arms
        model, gaps = self._arms[0].model, dict.fromkeys(sorted(self.inexact), 0.0)
        signed = np.where(self.sample.treated, 1, -1) * self.weights
        signed /= np.take(self.sample.sizes, self.sample.treated.astype(int))
        for term, table in model.coefficients.items():
            gap = signed @ replace(model, coefficients={term: table}).predict(self.sample)
            for ordinal in term.ordinals & self.inexact:
                gaps[ordinal] += gap
        notable = (ordinal for ordinal in gaps if gaps[ordinal] >= max(gaps.values()) / 50)
        return sorted(notable, key=lambda ordinal: -round(gaps[ordinal], 9))

    def _support(self, logits: Floats) -> float:
        """The share of the estimand's units whose log odds the other arm reaches."""
        treated, (of_controls, of_treated) = self.sample.treated, TARGETS[self.estimand]
        low, high = np.sort(logits[treated])[_STRAYS], np.sort(logits[~treated])[-1 - _STRAYS]
        is_reached = np.where(treated, logits <= high, logits >= low)
        return float(is_reached[np.where(treated, of_treated, of_controls) == 1].mean())

    def _gap(self, term: Term) -> float:
        index, values, treated = (
            term.index(self.sample),
            term.multiplier(self.sample),
            self.sample.treated,
        )

        def moments() -> Iterator[Floats]:
            for rows in (~treated, treated):
                w = self.weights[rows] / self.weights[rows].sum()
                parts = w * values[rows], w * values[rows] ** 2, (w * values[rows]) ** 2
                yield np.array([np.bincount(index[rows], part, term.size) for part in parts])

        control, target = moments()
        scale = np.maximum((control[1] + target[1]) / 2, 1e-300)
        chance = (control[2] + target[2]) / scale
        distance = np.sum((target[0] - control[0]) ** 2 / scale)
        return math.sqrt(max(0.0, distance - chance.sum() - 2 * math.sqrt(2 * chance @ chance)))
