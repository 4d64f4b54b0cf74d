"""The mixer: passes a stage to its children, leaves or other mixers, and merges what returns.

It keeps nothing between stages. Of a shuffle or a write it sees only the tasks' reports.
"""
