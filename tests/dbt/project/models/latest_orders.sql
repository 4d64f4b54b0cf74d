{{ config(materialized='incremental', unique_key='order_id', on_schema_change='sync_all_columns') }}

select order_id, customer_id, status, updated_at{% if is_incremental() %}, items{% endif %}
from {{ source('raw', 'orders') }}
{% if is_incremental() %}
where updated_at > (select max(updated_at) from {{ this }})
{% endif %}
