"""JSON in and out. What comes in may have any shape."""

import json
import re
from typing import Any, Final, Generic, TypeVar

import msgspec

T = TypeVar("T")

# json.loads holds the loop for about 10 ms a megabyte, in a thread too.
_LENIENT_LIMIT: Final = 4 * 2**20
# A pair of backslashes or of surrogates is matched only so that it is stepped over.
_LONE_SURROGATE: Final = re.compile(
    rb"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F]..))"
)


class Decoder(Generic[T]):
    """Decodes only the fields that a type names, and gives None for whatever doesn't fit it."""

    def __init__(self, shape: type[T]) -> None:
        self._shape = shape
        self._decode = msgspec.json.Decoder(shape).decode

    def decode(self, data: bytes | bytearray) -> T | None:
        try:
            return self._decode(data)
        except (msgspec.ValidationError, RecursionError):
            return None
        except (msgspec.DecodeError, UnicodeError):
            return self._decode_leniently(data)

    def _decode_leniently(self, data: bytes | bytearray) -> T | None:
        """Clients accept NaN, lone surrogates and broken UTF-8. msgspec does not."""
        try:
            if len(data) > _LENIENT_LIMIT:
                return self._decode(_without_lone_surrogates(data))
            return msgspec.convert(json.loads(data.decode(errors="replace")), self._shape)
        except (msgspec.ValidationError, ValueError, RecursionError):
            return None


def _without_lone_surrogates(data: bytes | bytearray) -> bytearray:
    """A copy with U+FFFD in the place of each half of a character."""
    mended = bytearray(data)
    for found in _LONE_SURROGATE.finditer(data):
        if found[1]:
            mended[found.start(1) : found.end()] = b"ufffd"
    return mended


decode_object: Final = Decoder(dict[str, Any]).decode
_decode_fields: Final = Decoder(dict[str, msgspec.Raw]).decode


def with_model(body: bytes | bytearray, model: str) -> bytes | None:
    """None if it names no model. The other fields stay unparsed, since they may be huge."""
    fields: dict[str, Any] = _decode_fields(body) or decode_object(body) or {}
    return encode_body(fields | {"model": model}) if "model" in fields else None


def dig(value: object, *keys: str) -> Any:
    """value[key][key]..., or None where the shape is another."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def has(value: object, key: str) -> bool:
    return dig(value, key) is not None


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def as_key(value: object) -> int | str | None:
    return value if isinstance(value, int | str) else None


def as_count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**53 else None


def encode(value: object) -> bytes:
    # ASCII output, so a lone surrogate from the upstream cannot fail to encode.
    return json.dumps(value, separators=(",", ":")).encode()


def encode_body(body: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(body)  # this is far quicker on a huge body
    except UnicodeEncodeError:
        return encode(body)


def sse(value: object, event: str | None = None) -> bytes:
    name = f"event: {event}\n".encode() if event else b""
    return b"%sdata: %s\n\n" % (name, encode(value))
