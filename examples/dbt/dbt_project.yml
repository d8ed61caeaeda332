name: shop
profile: shop

flags:
  send_anonymous_usage_stats: false

models:
  shop:
    +materialized: table
    matched_customers:
      +enabled: "{{ target.type == 'duckdb' }}"  # dbt-postgres has no Python models
