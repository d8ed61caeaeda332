"""What each stored table and column holds, in words."""

TABLE_MEANINGS = {
    "units": "Every row of the source, with its status, main group and weight.",
    "groups": "Each matched group, with its CATE and the values that it shares.",
    "members": "Each unit of each group.",
    "iterations": "Each round: what it left out, its PE and BF, and how many it matched.",
    "effects": "The effect on the matched units, for each estimand and outcome class.",
    "balance": "Standardized differences before and after matching, by covariate and level.",
    "run": "The settings, source, counts and times of the latest run.",
}

_ARMS = {"treated": "treated units", "control": "controls"}
_STAGES = ("before", "after")
_POSITION = {"position": "The row's place in the table's order."}

COLUMN_MEANINGS = {
    "units": {
        "unit_id": "The id of the source's row.",
        "treated": "Whether the unit was treated; NULL if unknown.",
        "outcome": "The unit's outcome.",
        "status": "matched, unmatched, holdout, missing or trimmed.",
        "group_id": "The unit's main group; NULL unless it is matched.",
        "iteration": "The round in which the unit was first matched.",
        "n_groups": "How many groups the unit is in.",
        "weight": "The weight for the run's estimand: 1 on average in each matched arm, else 0.",
        "cate": "The CATE of the unit's main group.",
        "score": "The unit's propensity score, for a method that has one.",
    },
    "groups": {
        "group_id": "The group's number, from 1.",
        "iteration": "The round that made the group.",
        **{f"n_{arm}": f"The group's {units}." for arm, units in _ARMS.items()},
        "cate": "The mean outcome of the group's treated units, less that of its controls.",
        "cate_variance": "The variance of the CATE; NULL if an arm has one unit.",
        "n_covariates": "How many covariates the group agrees on.",
        "covariates": "The values that the group shares, as a JSON object.",
    },
    "members": {
        "group_id": "The group.",
        "unit_id": "A unit in it.",
        "is_main": "Whether this is the unit's main group.",
        "distance": "A control's distance to the treated unit, for a method that has one.",
    },
    "iterations": {
        "iteration": "The round, from 1.",
        "dropped": "The covariates that the round left out, as a JSON array.",
        "pe": "The predictive error of the covariates that it matched on.",
        "bf": "The balancing factor: the shares of each arm's pool newly matched, added.",
        **{f"n_{arm}_matched": f"The {units} newly matched." for arm, units in _ARMS.items()},
    },
    "effects": {
        "estimand": "ATT, ATE or ATC.",
        "outcome_class": "The class, for a multi-class outcome.",
        "estimate": "The effect, corrected for what the groups do not match on.",
        "std_error": "The standard error of the estimate.",
        "ci_low": "The lower end of the 95% interval.",
        "ci_high": "The upper end of the 95% interval.",
        "p_value": "The two-sided p-value against no effect.",
        "unadjusted": "The difference of weighted outcome means, without the correction.",
        "unadjusted_std_error": "The standard error of the unadjusted difference.",
        **{f"mean_{arm}": f"The mean outcome of matched {units}." for arm, units in _ARMS.items()},
        "risk_ratio": "The ratio of the arms' risks, for a binary outcome or a class.",
        "risk_ratio_low": "The lower end of the risk ratio's 95% interval.",
        "risk_ratio_high": "The upper end of the risk ratio's 95% interval.",
        **{f"n_{arm}": f"The matched {units}." for arm, units in _ARMS.items()},
        "outcome": "The outcome's name.",
        "lift": "The estimate over mean_control.",
        "lift_low": "The lower end of the lift's 95% interval.",
        "lift_high": "The upper end of the lift's 95% interval.",
        "total": "The estimate times the units that it describes.",
        "raw_difference": "The difference of the arms' means before matching.",
        "p_adjusted": "The p-value after Holm's adjustment over the estimand's rows.",
        "run_id": "The run that made the match.",
        "matched_share": "The matched share of the estimand's units outside the holdout.",
        **_POSITION,
    },
    "balance": {
        "covariate": "The covariate.",
        "level": "One of its levels; NULL for a number's own values.",
        **{f"smd_{when}": f"The standardized difference {when} matching." for when in _STAGES},
        **{
            f"mean_{arm}_{when}": f"The mean or share among {units} {when} matching."
            for when in _STAGES
            for arm, units in _ARMS.items()
        },
        **{
            f"variance_ratio_{when}": f"The treated's variance over the controls' {when} matching."
            for when in _STAGES
        },
        "smd_matched": "The difference after matching, over the SD of the matched units.",
        "verdict": "The balance after matching, in a word.",
        "denominator": "Whose SD before matching divides the differences.",
        **_POSITION,
    },
    "run": {
        "format_version": "The version of the stored format.",
        "run_id": "An id that is new for each run.",
        "package_version": "The version of ame_sql that ran.",
        "method": "The matching method.",
        "settings": "Every option but db, as a JSON object.",
        "source": "What was matched.",
        "source_kind": "table, query, file or frame.",
        "fingerprint": "A hash of the source's ids, treatments, outcomes and covariates.",
        "n_rows": "The rows of the source.",
        **{f"n_{arm}": f"The usable {units}." for arm, units in _ARMS.items()},
        **{f"n_{arm}_matched": f"The matched {units}." for arm, units in _ARMS.items()},
        **{f"n_{arm}_holdout": f"The {units} in the holdout." for arm, units in _ARMS.items()},
        "n_missing": "The rows left out for a missing value.",
        "n_groups": "The matched groups.",
        "stop_reason": "The rule that ended the run.",
        "stop_detail": "That rule's numbers, and the option that loosens it.",
        "notes": "What else the summary says, as a JSON array.",
        "started_at": "When the run started, in ISO 8601.",
        "finished_at": "When the run finished, in ISO 8601.",
        "seconds": "How long the run took.",
        "columns": "How the source's columns were read, as a JSON object.",
        "details": "What the method fitted and found, as a JSON object.",
        "design": "The codes and model that ame_sql needs to reopen the result.",
    },
}
