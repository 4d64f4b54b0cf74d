"""Benchmarks. Each checks its answers, and runs its peer on the same cores in the same run."""
