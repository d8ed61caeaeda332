"""The matched customers, with their group and weight. The rows never leave DuckDB."""

import ame_sql


def model(dbt, session):
    match = ame_sql.flame(
        dbt.ref("customers"),
        db=session,
        id="customer_id",
        treatment="got_promo",
        outcome="spend",
        covariates=["region", "plan", "device", "channel", "tenure", "cohort"],
        min_matched_share=0.8,
    )
    return match.relation("matched_data")
