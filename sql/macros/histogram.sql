{# The bin of a value on an axis, from 0. Values beyond its ends are in bins -1 and `bins`. #}
{% macro bin(x, axis) -%}
CASE WHEN {{ x }} < {{ axis.low }} THEN -1 WHEN {{ x }} > {{ axis.high }} THEN {{ axis.bins }}
    ELSE CAST(least(floor(({{ x }} - {{ axis.low }}) / {{ axis.step }}), {{ axis.bins - 1 }}) AS integer) END
{%- endmacro %}
