"""Rewrites of the relational tree, one to a file. `plan.prepare` gives their order."""
