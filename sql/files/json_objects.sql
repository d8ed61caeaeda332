{# The objects of a JSON file, in the column `json`. #}
read_json_objects({{ path|text }}, format = 'auto', hive_partitioning = false)
