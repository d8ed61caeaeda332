{# A method's memberships, written out since they are read twice. #}
{{ select }}
