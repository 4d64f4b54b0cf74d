{{ config(
    materialized='incremental',
    incremental_strategy='insert_overwrite',
    partition_by={'field': 'day', 'data_type': 'date'},
) }}

select date(placed_at) as day, sum(amount) as revenue
from {{ ref('order_lines') }}
{% if is_incremental() %}
where date(placed_at) >= _dbt_max_partition
{% endif %}
group by day
