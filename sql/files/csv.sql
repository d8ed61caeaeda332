{# CSV files as one relation. #}
read_csv({{ paths|array("text") }}, sample_size = -1)
