"""Runs clients against a cluster while its parts fail, or while it is overloaded.

`deployment` starts the services with a `links.Link` in front of each leaf, the gateways and S3.
`workload` queries and writes, and checks what it sees against `answers` and the `ledger`. `faults`
breaks things in an order that the seed fixes; the outcome of each race still varies.
"""
