"""Users' regular expressions, which are RE2's and so run in linear time."""

from functools import lru_cache
from typing import Any


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> Any:
    import re2  # Few queries need it, and a slot must start fast.

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"Cannot parse regular expression: {reason}") from None
