{# A finished match as one SELECT of the source's own columns. People read it, so it is commented.
   The rounds are rows, not text, so that the query is as deep for thousands of them as for two. #}
{% import "macros/keys.sql" as keys %}
{% import "macros/values.sql" as values %}
{% from "macros/units.sql" import drawn %}
{% macro names(prefix=""|safe) %}{% for c in covariates %}{{ prefix }}{{ c.column.ref }}{% if not loop.last %}, {% endif %}{% endfor %}{% if strata %}, {{ prefix }}propensity_stratum{% endif %}{% endmacro %}
{% macro is_a_number(x) %}CAST({{ x }} AS {{ engine.double }}) <> CAST('NaN' AS {{ engine.double }}){% endmacro %}
{% macro has_outcome() %}
{% if not outcome %}TRUE
{%- elif not outcome_is_coded %}{{ values.number(outcome) }} IS NOT NULL
{%- elif outcome.is_number %}coalesce({{ is_a_number(values.comparable(outcome.ref, outcome.kind) if outcome.is_converted else outcome.ref) }}, FALSE)
{%- else %}coalesce(rtrim(CAST({{ outcome.ref }} AS {{ engine.text }}), concat({% for code in spaces %}chr({{ code }}){% if not loop.last %}, {% endif %}{% endfor %})) <> '', FALSE)
{%- endif %}
{% endmacro %}
{% macro code(covariate, c, texts) %}
{% set value = values.category(c) %}
CASE WHEN {{ value }} IS NULL{% if not c.bins and c.column.kind in ("float", "decimal") %} OR NOT {{ is_a_number(c.column.ref) }}{% endif %} THEN {{ covariate.null_code }} ELSE
{%- if texts|length > 24 and c.column.kind in ("text", "other", "integer") %} coalesce({{ engine.ordinal_among(values.as_text(value), texts) }}, 0)
{%- else %} CASE {{ value }}{% for text in texts %} WHEN {{ text|text }} THEN {{ loop.index }}{% else %} WHEN NULL THEN 0{% endfor %} ELSE 0 END
{%- endif %} END
{%- endmacro %}
{% set is_new %}(pool.is_new AND NOT pool.is_grouped){% endset %}
{# `around` may shield the text on either side of the relation from dbt. #}
{% call around() %}
-- Matches units on the covariate sets that ame_sql learned. One row for each row of the source.
{# First, and outside RECURSIVE, so that no name below can hide a table of the user's. #}
WITH source_rows AS (
    SELECT
{% for alias, column in aliases.items() %}
        {%+ if column %}source.{{ column }}{% else %}row_number() OVER (){% endif %}{% if column != alias %} AS {{ alias }}{% endif %}{% if not loop.last %},{% endif +%}
{% endfor %}
    FROM {% endcall %}{{ relation }}{% call around() %} AS source
),

rounds (iteration, dropped) AS (
    VALUES
{% for dropped in rounds %}
        ({{ loop.index }}, {% if dropped %}ARRAY[{% for name in dropped %}{{ name|text }}{% if not loop.last %}, {% endif %}{% endfor %}]{% else %}CAST(ARRAY[] AS text[]){% endif %}){% if not loop.last %},{% endif +%}
{% endfor %}
),

-- Whether each round matches on each covariate that is ever dropped.
covariate_sets AS {{ engine.materialized }}(
    SELECT iteration
{%- for c in covariates if c.column.name in droppable %},
        NOT {{ c.column.name|text }} = ANY(dropped) AS {{ c.column.ref }}
{%- endfor +%}
    FROM rounds
),

{% if strata %}
-- What the propensity score reads. Each k holds levels' numbers as bit fields, with 0 for a level
-- that the match never saw. Each r is a measure, less its origin.
score_inputs AS (
    SELECT *
{%- for word in words %},
        CAST(0 AS bigint)
{%- for covariate, c, texts in scored if covariate.word == word +%}
            + CAST({{ code(covariate, c, texts) }} AS bigint) * {{ 2 ** covariate.shift }}
{%- endfor %} AS k{{ word }}
{%- endfor %}
{%- for covariate, c, _ in scored if c.bins %},
        {{ values.binned_number(c) }} - {{ c.bins.origin }} AS r{{ covariate.ordinal }}
{%- endfor +%}
    FROM source_rows
    {{ engine.evaluate_once() }}
),

-- The propensity score that was learned. The units of a group share its stratum in every round.
scored_rows AS (
    SELECT *,
        {{ keys.formula(strata.score) }} AS log_odds
    FROM score_inputs
    {{ engine.evaluate_once() }}
),

{% endif %}
-- Each unit's arm and categories. NaN is missing, and text compares bytewise.
coded_units AS (
    SELECT unit_id,
{% for c in covariates %}
{% if not c.bins and c.column.kind in ("float", "decimal") %}
        CASE WHEN {{ is_a_number(c.column.ref) }} THEN {{ values.category(c) }} END AS {{ c.column.ref }},
{% elif c.bins or c.column.kind in ("text", "other", "instant") %}
        {{ values.category(c) }} AS {{ c.column.ref }},
{% else %}
        {{ c.column.ref }},
{% endif %}
{% endfor %}
{% if strata %}
        {{ keys.stratum("log_odds"|name, strata.cuts) }} AS propensity_stratum,
{% endif %}
        {{ values.recode(values.comparable(treatment.ref, treatment.kind), arms.items()) }} AS treated,
        {{ has_outcome() }} AS has_outcome,
{% if cuts %}
        -- A seeded hash of the {% if cluster %}cluster{% else %}id{% endif %}. In each arm, the lowest draws are the holdout.
        coalesce({% if cluster %}{{ values.draw(cluster, cluster_salt) }}, {% endif %}{{ values.draw(id, salt) }}, 0) AS draw,
{% endif %}
        row_number() OVER (ORDER BY {{ values.sortable(id.ref, id.kind) }}) AS id_rank
    FROM {% if strata %}scored_rows{% else %}source_rows{% endif +%}
),

screened_units AS (
    SELECT *,
        treated IS NOT NULL AND has_outcome
{% for c in covariates if gaps[c.column.name] == "drop" %}
            AND {{ c.column.ref }} IS NOT NULL
{% endfor %}
            AS is_usable,
        {%+ if cuts %}{{ drawn(cuts) }}{% else %}FALSE{% endif %} AS is_held_out
    FROM coded_units
),

-- Units alike on every covariate go together. Their pattern is named by its lowest id.
patterned_units AS {{ engine.materialized }}(
    SELECT *,
        CASE WHEN is_usable AND NOT is_held_out THEN min(id_rank) OVER (
            PARTITION BY is_usable, is_held_out, {{ names() }}
        ) END AS pattern
    FROM screened_units
),

-- The pool of each round. A group needs both arms and a unit that is not yet matched.
pools AS (
    WITH RECURSIVE played AS (
        SELECT 0 AS iteration, pattern, {{ names() }},
            CAST(sum(treated) AS bigint) AS n_treated,
            CAST(sum(1 - treated) AS bigint) AS n_control,
            TRUE AS is_new,
            FALSE AS is_grouped,
            pattern AS first_member
        FROM patterned_units
        WHERE pattern IS NOT NULL
        GROUP BY pattern, {{ names() }}

        UNION ALL

        SELECT uses.iteration, pool.pattern, {{ names("pool."|safe) }},
            pool.n_treated,
            pool.n_control,
            {{ is_new }},
            max(pool.n_treated) OVER alike > 0 AND max(pool.n_control) OVER alike > 0
{% for c in covariates if gaps[c.column.name] == "keep" %}
                AND {% if c.column.name in droppable %}(pool.{{ c.column.ref }} IS NOT NULL OR NOT uses.{{ c.column.ref }}){% else %}pool.{{ c.column.ref }} IS NOT NULL{% endif +%}
{% endfor %}
                AND bool_or{{ is_new }} OVER alike,
            min(pool.pattern) OVER alike
        FROM played AS pool
        JOIN covariate_sets AS uses ON uses.iteration = pool.iteration + 1
{% if not replace %}
        WHERE NOT pool.is_grouped  -- without replacement, matched units leave the pool
{% endif %}
        WINDOW alike AS (
            PARTITION BY
{% if strata %}
                pool.propensity_stratum,
{% endif %}
{% for c in covariates %}
                {%+ if c.column.name in droppable %}CASE WHEN uses.{{ c.column.ref }} THEN pool.{{ c.column.ref }} END{% else %}pool.{{ c.column.ref }}{% endif %}{% if not loop.last %},{% endif +%}
{% endfor %}
        )
    )
    SELECT * FROM played
),

-- A unit is compared with the mean of the other arm of its main group, who each lend it 1/n.
memberships AS (
    SELECT pattern, iteration, is_new AS is_main,
        dense_rank() OVER (ORDER BY iteration, first_member) AS group_id,
        CAST(sum(CASE WHEN is_new THEN n_control ELSE 0 END) OVER whole_group AS {{ engine.double }})
            / sum(n_treated) OVER whole_group AS weight_from_treated,
        CAST(sum(CASE WHEN is_new THEN n_treated ELSE 0 END) OVER whole_group AS {{ engine.double }})
            / sum(n_control) OVER whole_group AS weight_from_control
    FROM pools
    WHERE is_grouped
    WINDOW whole_group AS (PARTITION BY iteration, first_member)
),

matched_patterns AS (
    SELECT pattern,
        min(CASE WHEN is_main THEN iteration END) AS iteration,
        min(CASE WHEN is_main THEN group_id END) AS group_id,
        count(*) AS n_groups,
        {{ targets[1] }} + {{ targets[0] }} * sum(weight_from_treated) AS treated_weight,
        {{ targets[0] }} + {{ targets[1] }} * sum(weight_from_control) AS control_weight
    FROM memberships
    GROUP BY pattern
),

{% if ratio %}
-- A group keeps its treated units, and for each the {{ ratio }} control(s) with the lowest seeded hash.
picked_units AS (
    SELECT id_rank, iteration, group_id, n_groups,
        sum(treated) OVER (PARTITION BY group_id) AS n_treated,
        sum(1 - treated) OVER (PARTITION BY group_id) AS n_control,
        row_number() OVER (
            PARTITION BY group_id ORDER BY treated DESC, coalesce({{ values.draw(id, ratio_salt) }}, 0), id_rank
        ) AS turn
    FROM patterned_units
    JOIN matched_patterns USING (pattern)
),

-- Groups are numbered by the lowest id that they keep.
kept_units AS (
    SELECT *, dense_rank() OVER (ORDER BY iteration, first_member) AS kept_group
    FROM (
        SELECT *, min(id_rank) OVER (PARTITION BY group_id) AS first_member
        FROM picked_units
        WHERE turn <= {{ ratio + 1 }} * n_treated
    ) AS kept
),

weighted_units AS (
    SELECT unit_id, treated, is_usable, is_held_out, iteration, kept.kept_group AS group_id, n_groups,
        CASE treated WHEN 1 THEN n_groups ELSE CAST(n_treated AS {{ engine.double }}) / least(n_control, {{ ratio }} * n_treated) END AS weight
    FROM patterned_units
    LEFT JOIN kept_units AS kept USING (id_rank)
)
{% else %}
weighted_units AS (
    SELECT unit_id, treated, is_usable, is_held_out, iteration, group_id, n_groups,
        CASE treated WHEN 1 THEN treated_weight ELSE control_weight END AS weight
    FROM patterned_units
    LEFT JOIN matched_patterns USING (pattern)
)
{% endif %}

SELECT unit_id,
    treated = 1 AS treated,
    CASE
        WHEN NOT is_usable THEN 'missing'
        WHEN is_held_out THEN 'holdout'
        WHEN group_id IS NULL THEN 'unmatched'
        ELSE 'matched'
    END AS status,
    group_id,
    CAST(iteration AS bigint) AS iteration,
    coalesce(n_groups, 0) AS n_groups,
    coalesce(weight / avg(weight) OVER (PARTITION BY treated), 0) AS weight
FROM weighted_units
{%- endcall %}
