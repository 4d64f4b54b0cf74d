"""Runs plans on the serving tree: one attempt after another, until one succeeds or none can."""

from keyaki.root.engine.engine import Engine, Rows
from keyaki.root.engine.explain import describe

__all__ = ["Engine", "Rows", "describe"]
