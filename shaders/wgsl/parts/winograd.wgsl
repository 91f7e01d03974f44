{# What the two transforms of Winograd's Conv share. Each computes matrix × patch × matrixᵀ. #}

{# The sum of six values by one row of the matrix. `name` spells value @. #}
{% macro combined(row, name) -%}
0.0{% for factor in row %}{% if factor %} + {{ factor }} * {{ name | replace("@", loop.index0 ~ "") }}{% endif %}{% endfor %}
{%- endmacro %}
