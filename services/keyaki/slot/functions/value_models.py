"""The format models of CAST from a number to text, and between BYTES and text."""

import base64
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal, localcontext

from keyaki.slot.functions.batches import batched
from keyaki.slot.functions.encodings import from_base32, from_base64, to_base32

_NUMBER_MODEL = re.compile(
    r"(?P<lead>S)?(?P<whole>[09X][09X,G]*)?(?:(?P<point>[.DV])(?P<fraction>[09]*))?"
    r"(?P<exponent>EEEE)?(?P<trail>S|MI|PR)?"
)
_FLAGS = re.compile(r"(?i)FM|[B$CL]")
_CURRENCIES = {"$": "$", "L": "$", "l": "$", "C": "USD", "c": "usd"}


@batched
def cast_number_to_text(digits: str, model: str) -> str:
    flags = _FLAGS.findall(model)
    found = _NUMBER_MODEL.fullmatch(_FLAGS.sub("", model).upper())
    parts = found.groupdict("") if found else {}
    if not parts or not (parts["whole"] or parts["fraction"]) or (parts["lead"] and parts["trail"]):
        raise ValueError(f"Invalid number format: '{model}'")
    value, compact = Decimal(digits), "FM" in map(str.upper, flags)
    currency = "".join(_CURRENCIES.get(flag, "") for flag in flags)
    template = parts["whole"] + "." * (parts["point"] in (".", "D")) + parts["fraction"]
    with localcontext(prec=1000, rounding=ROUND_HALF_UP):
        body = _unsigned(abs(value), parts, compact) if value.is_finite() else None
    if body is None:
        body = re.sub("[09X]", "#", template).replace("G", ",")
    elif not value and "B" in map(str.upper, flags):
        return " " * (len(template) + 1) * (not compact)
    body = body.lower() if "x" in model or "eeee" in model else body
    before, after = {
        "S": ("-+", "") if parts["lead"] else ("", "-+"),
        "MI": ("", "- "),
        "PR": ("< ", "> "),
        "": ("- ", ""),
    }[parts["lead"] or parts["trail"]]
    side = slice(0, 1) if value.is_signed() and value else slice(1, 2)
    text = before[side] + currency + body + after[side]
    width = len(text) - len(body) + len(template)
    return text.strip() if compact else text.rjust(width)


def _unsigned(value: Decimal, parts: dict[str, str], compact: bool) -> str | None:
    """None if the value has too many digits for the model."""
    whole, fraction, exponent = parts["whole"], parts["fraction"], ""
    if parts["point"] == "V":
        value, whole, fraction = value.scaleb(len(fraction)), whole + fraction, ""
    if parts["exponent"]:
        mantissa, power = f"{value:.{len(fraction)}E}".split("E")
        value, whole, exponent = Decimal(mantissa), "0", f"E{int(power) if value else 0:+03}"
    left, _, right = f"{value:.{len(fraction)}f}".partition(".")
    left = f"{int(left):X}" if "X" in whole else left
    places = re.sub("[,G]", "", whole)
    left = "" if left == "0" and fraction else left
    if len(left) > len(places):
        return None
    remaining = list(left.zfill(len(places.lstrip("9X"))))
    left = ""
    for symbol in reversed(whole):
        if remaining:
            left = ("," if symbol in ",G" else remaining.pop()) + left
    if compact:
        right = right.rstrip("0").ljust(len(fraction.rstrip("9")), "0")
    return left + "." * (parts["point"] in (".", "D")) + right + exponent


def _from_bits(text: str) -> bytes:
    if set(text) - {"0", "1"}:
        raise ValueError(f"Failed to decode invalid base2 string: {text}")
    return int("0" + text, 2).to_bytes(-(-len(text) // 8))


def _to_octal(value: bytes) -> str:
    if len(value) % 3:
        raise ValueError("BASE8 of BYTES whose length is not a multiple of 3 is not supported")
    return "".join(f"{int.from_bytes(value[i : i + 3]):08o}" for i in range(0, len(value), 3))


def _from_octal(text: str) -> bytes:
    if not re.fullmatch("(?:[0-7]{8})*", text):
        raise ValueError(f"BASE8 text must be groups of 8 octal digits: {text}")
    return int("0" + text, 8).to_bytes(len(text) // 8 * 3)


_HEX = bytes.hex, lambda text: base64.b16decode("0" * (len(text) % 2) + text, casefold=True)
_CODECS: dict[str, tuple[Callable[[bytes], str], Callable[[str], bytes]]] = {
    "HEX": _HEX,
    "BASE16": _HEX,
    "BASE2": (lambda value: "".join(f"{byte:08b}" for byte in value), _from_bits),
    "BASE8": (_to_octal, _from_octal),
    "BASE32": (to_base32, from_base32),
    "BASE64": (lambda value: base64.b64encode(value).decode(), from_base64),
    "BASE64M": (lambda value: base64.encodebytes(value).decode().rstrip(), from_base64),
    "ASCII": (lambda value: value.decode("ascii"), lambda text: text.encode("ascii")),
    "UTF-8": (bytes.decode, str.encode),
    "UTF8": (bytes.decode, str.encode),
}


def _codec(model: str) -> tuple[Callable[[bytes], str], Callable[[str], bytes]]:
    if model.upper() not in _CODECS:
        raise ValueError(f"Invalid format '{model}' for BYTES: use one of {', '.join(_CODECS)}")
    return _CODECS[model.upper()]


@batched
def cast_bytes_to_text(value: bytes, model: str) -> str:
    try:
        return _codec(model)[0](value)
    except UnicodeError:
        raise ValueError(f"The bytes are not valid {model.upper()}") from None


@batched
def cast_text_to_bytes(text: str, model: str) -> bytes:
    try:
        return _codec(model)[1](text)
    except UnicodeError:
        raise ValueError(f"The text is not valid {model.upper()}") from None
