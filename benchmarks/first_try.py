"""Public tables, tried as a new user would: a result or one message, then a result."""

# Chosen by their column names and descriptions, before any was run: the treatment and the outcome.
TABLES = {
    "AER/HMDA": ("selfemp", "deny"),
    "AER/ResumeNames": ("ethnicity", "call"),
    "carData/MplsStops": ("problem", "personSearch"),
    "carData/Rossi": ("fin", "arrest"),
    "causaldata/social_insure": ("intensive", "takeup_survey"),
    "DAAG/nassCDS": ("airbag", "dead"),
    "medicaldata/covid_testing": ("drive_thru_ind", "col_rec_tat"),
    "medicaldata/indo_rct": ("rx", "outcome"),
    "medicaldata/opt": ("Group", "Birthweight"),
    "modeldata/attrition": ("OverTime", "Attrition"),
    "modeldata/hotel_rates": ("is_repeated_guest", "avg_price_per_room"),
    "modeldata/wa_churn": ("paperless_billing", "churn"),
    "mosaicData/HELPrct": ("treat", "dayslink"),
    "openintro/ames": ("Central.Air", "price"),
    "openintro/births14": ("habit", "weight"),
    "openintro/email": ("to_multiple", "spam"),
    "openintro/reddit_finance": ("fin_indy", "2020_lux_exp"),
    "stevedata/TV16": ("collegeed", "votetrump"),
    "survival/pbc": ("trt", "time"),
    "wooldridge/card": ("nearc4", "lwage"),
}
