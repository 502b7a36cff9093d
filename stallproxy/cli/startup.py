"""Making the process quick to start and small."""

import gc
import importlib
import os
import sys
from contextlib import suppress
from types import ModuleType
from typing import Final

_M_MMAP_THRESHOLD: Final = -3
_M_ARENA_MAX: Final = -8


def load_command(name: str) -> ModuleType:
    """On demand, so that the proxy pays for no other command's libraries."""
    _tune_malloc()
    gc.disable()  # imports make much that lasts and little garbage
    try:
        _import_structlog_alone()
        _import_aiohttp_without_certificates()
        return importlib.import_module(f"stallproxy.cli.{name}")
    finally:
        gc.freeze()  # or each full collection would walk it all again, with streams waiting
        gc.enable()


def _import_structlog_alone() -> None:
    """It would import rich, for tracebacks that we don't use: a tenth of the start-up time."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("structlog")
        finally:
            del sys.modules["rich"]


def _import_aiohttp_without_certificates() -> None:
    """It would read the system's trust store twice, for TLS contexts that we don't use."""
    before = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:
        del os.environ["SSL_CERT_FILE"]
        os.environ.update({} if before is None else {"SSL_CERT_FILE": before})


def _tune_malloc() -> None:
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            mallopt = ctypes.CDLL(None).mallopt
            # glibc reserves 64 MiB for each thread's own heap, which counts against `ulimit -v`.
            mallopt(_M_ARENA_MAX, 1)
            # Left alone, this rises with use, and large buffers no longer go back to the system.
            mallopt(_M_MMAP_THRESHOLD, 2**19)
