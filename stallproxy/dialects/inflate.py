"""Undoing a Content-Encoding a slice at a time, so that a small input cannot fill the memory."""

import sys
import zlib
from typing import Final, Protocol, TypeVar

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SLICE: Final = 2**16
ENCODINGS: Final = ("gzip", "x-gzip", "deflate", "zstd")
Bytes = TypeVar("Bytes", bytes, bytearray)


class CorruptError(Exception):
    """The bytes are not what their Content-Encoding says."""


class _Member(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


class Inflater:
    """Inflates a compressed body a slice at a time."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._member: _Member | None = None
        self._input = b""

    @property
    def in_mid_member(self) -> bool:
        return self._member is not None

    @property
    def has_input(self) -> bool:
        return bool(self._input)

    def feed(self, data: bytes) -> None:
        self._input += data

    def read(self) -> bytes:
        """The next slice. Empty once all that was fed is used up."""
        while self._member or self._input:
            member = self._member = self._member or self._open()
            try:
                data = member.decompress(self._input, max_length=SLICE)
            except (zlib.error, zstd.ZstdError) as error:
                raise CorruptError(f"its {self._encoding} encoding is corrupt") from error
            if member.eof:  # some servers compress each frame as a member of its own
                self._input, self._member = member.unused_data, None
            else:
                self._input = getattr(member, "unconsumed_tail", b"")
            if data or not member.eof:
                return data
        return b""

    def _open(self) -> _Member:
        if self._encoding == "zstd":
            return zstd.ZstdDecompressor()
        headerless = self._encoding == "deflate" and self._input[0] & 0x0F != zlib.DEFLATED
        return zlib.decompressobj(-zlib.MAX_WBITS if headerless else zlib.MAX_WBITS | 32)


def inflate_start(data: Bytes, encoding: str, limit: int) -> Bytes | bytearray:
    """A plain copy of about the first `limit` bytes. Empty if there is no way to get one."""
    if not encoding:
        return data
    plain = bytearray()
    if encoding in ENCODINGS:
        inflater = Inflater(encoding)
        try:
            # Fed in slices, since zlib copies all that it has not used yet with each read.
            for start in range(0, len(data), SLICE):
                inflater.feed(bytes(data[start : start + SLICE]))
                while len(plain) < limit and (piece := inflater.read()):
                    plain += piece
                if len(plain) >= limit:
                    break
        except CorruptError:
            plain.clear()
    return plain
