shop:
  target: keyaki
  outputs:
    keyaki:
      type: bigquery
      method: oauth-secrets
      token: "{{ env_var('KEYAKI_TOKEN') }}"
      api_endpoint: "{{ env_var('KEYAKI_URL') }}"
      project: keyaki
      dataset: shop
      threads: 2
      job_retries: 0
