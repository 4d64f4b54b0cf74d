sources:
  - name: raw
    schema: shop_raw
    tables:
      - name: orders

models:
  - name: order_lines
    description: One row for each item of an order.
    columns:
      - name: amount
        description: Price times quantity, "before tax".
        data_tests: [not_null]
  - name: revenue_by_country
    description: |
      Revenue,
      by the customer's country.
    config:
      contract: {enforced: true}
    columns:
      - name: country
        data_type: string
        constraints: [{type: not_null}]
        data_tests:
          - unique
          - accepted_values:
              arguments: {values: [NZ, JP]}
      - name: revenue
        data_type: numeric
  - name: latest_orders
    columns:
      - name: customer_id
        data_tests:
          - relationships:
              arguments: {to: "ref('customers')", field: customer_id}

unit_tests:
  - name: revenue_is_summed_by_country
    model: revenue_by_country
    given:
      - input: ref('order_lines')
        rows: [{customer_id: 1, amount: 2}, {customer_id: 1, amount: 3}]
      - input: ref('customers')
        rows: [{customer_id: 1, country: NZ}]
    expect:
      rows: [{country: NZ, revenue: 5}]
