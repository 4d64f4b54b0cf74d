{{ config(materialized='table', cluster_by='country', labels={'team': 'sales'}, hours_to_expiration=24) }}

select country, sum(amount) as revenue
from {{ ref('order_lines') }} join {{ ref('customers') }} using (customer_id)
group by country
