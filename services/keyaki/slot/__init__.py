"""Slots: warm child processes, each with one DuckDB, that run tasks for a leaf or a mixer.

A task that crashes or outgrows its slot takes only that process with it.

In the leaf or mixer, `pool.SlotPool.run` waits for a free `process.SlotProcess` and sends it an
`orders.Order`. In the child, `worker` reads it, `relations` names its inputs for the DuckDB of
`database`, and `output` streams its rows into a block of shared memory. Blocks belong to the
parent, which counts them in a `blocks.Ledger` against its share of the `budget`.
"""
