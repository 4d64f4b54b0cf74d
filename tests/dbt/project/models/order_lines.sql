{{ config(materialized='view') }}

select order_id, customer_id, placed_at, item.price * item.quantity as amount
from {{ source('raw', 'orders') }}, unnest(items) as item
