"""BigQuery's REST API, version 2: one module for each collection, routed by `methods`.

Left out on purpose: IAM, row access policies, models, sessions and the gRPC Storage API.
"""
