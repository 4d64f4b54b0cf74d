apiVersion: v2
name: keyaki
description: BigQuery that you run yourself, over open tables in S3
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [bigquery, sql, warehouse, delta-lake]
