version: 2
sources:
  - name: raw
    schema: "{{ target.schema }}"
    tables:
      - name: raw_customers
        description: Made by `ame-sql simulate`. The true effect is 5.
