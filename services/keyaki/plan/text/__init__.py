"""Relations as DuckDB text. Nothing that a user wrote passes through as SQL."""

from keyaki.plan.text.statement import Statement, expression_text, scan_input, statement_text

__all__ = ["Statement", "expression_text", "scan_input", "statement_text"]
