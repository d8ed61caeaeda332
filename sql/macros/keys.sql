{# Packed keys: columns k0, k1, ... hold a bit field for each covariate. #}

{% macro words(book) %}{% for word in book.words %}k{{ word }}{% if not loop.last %}, {% endif %}{% endfor %}{% endmacro %}

{# A group's key: the words of its units, masked. #}
{% macro group_words(words) %}{% for word in words %}g{{ word }}{% if not loop.last %}, {% endif %}{% endfor %}{% endmacro %}

{# The keys, then the raw values of binned covariates. #}
{% macro coded(book) %}{{ words(book) }}{% for c in book.binned %}, r{{ c.place }}{% endfor %}{% endmacro %}

{# The code of a covariate, or the value of a chunk of them. #}
{% macro field(f) %}((k{{ f.word }} >> {{ f.shift }}) & {{ f.mask }}){% endmacro %}

{% macro has_values(covariates) -%}
{% for c in covariates %}{{ field(c) }} <> {{ c.null_code }}{% if not loop.last %} AND {% endif %}{% else %}TRUE{% endfor %}
{%- endmacro %}

{# A linear model's prediction: one array lookup for each chunk of the key. Brackets every 30
   terms keep a long sum within the engines' limits on depth. #}
{% macro predict(score) %}
({{ score.intercept }}
{%- for batch in score.slopes|batch(30) %} + (
{%- for place, slope in batch %}{{ slope }} * r{{ place }}{% if not loop.last %} + {% endif %}{% endfor %})
{%- endfor %}
{%- for batch in score.lookups|batch(30) %} + (
{%- for chunk, offsets, slopes in batch %}
{% set at %}{{ field(chunk) }} + 1{% endset %}
{{ engine.item(offsets|array("double precision"), at) }}
{%- if slopes %} + {{ engine.item(slopes|array("double precision"), at) }} * coalesce(r{{ chunk.binned.place }}, 0){% endif %}
{%- if not loop.last %} + {% endif %}
{%- endfor %})
{%- endfor %})
{%- endmacro %}
