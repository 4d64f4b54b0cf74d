name: shop
profile: shop
flags:
  send_anonymous_usage_stats: false
models:
  shop:
    +persist_docs: {relation: true, columns: true}
seeds:
  shop:
    customers:
      +column_types: {credit: numeric}
