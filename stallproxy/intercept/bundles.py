"""The files of certificates that a command's variables name.

1. Each variable that we set keeps what its readers trusted before, and gains only our authority.
2. Only certificates are copied. A user's file may also hold a private key.
"""

import os
import re
import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

NODE: Final = "NODE_EXTRA_CA_CERTS"
CODEX: Final = "CODEX_CA_CERTIFICATE"
OPENSSL: Final = "SSL_CERT_FILE"
_FOLDERS: Final = "SSL_CERT_DIR"
# For each variable, those that its readers try in turn. Setting the first hides the others.
READ_IN_TURN: Final = {
    NODE: (NODE,),
    CODEX: (CODEX, OPENSSL),
    OPENSSL: (OPENSSL, _FOLDERS),
    "REQUESTS_CA_BUNDLE": ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    "CURL_CA_BUNDLE": ("CURL_CA_BUNDLE", OPENSSL),
}
# These add to the usual authorities. The others take their place.
_ADDITIVE: Final = (NODE, CODEX)
_SYSTEM_BUNDLES: Final = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
    ssl.get_default_verify_paths().openssl_cafile,
)
_CERTIFICATE: Final = re.compile(
    rb"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----[^-]+-----END [A-Z0-9 ]*CERTIFICATE-----"
)


def can_extend(variable: str, environ: Mapping[str, str]) -> bool:
    """False where the usual authorities are in no file, as on Windows, so ours would hide them."""
    return variable in _ADDITIVE or bool(_sources(variable, environ))


def write_bundle(variable: str, environ: Mapping[str, str], ours: bytes, folder: Path) -> Path:
    path = folder / f"{variable.lower()}.pem"
    earlier = _certificates(_sources(variable, environ))
    # Ours is first, because Node stops reading at a damaged certificate.
    path.write_bytes(b"\n".join([ours.strip(), *earlier, b""]))
    return path


def add_given(trust: ssl.SSLContext, variables: Iterable[str], environ: Mapping[str, str]) -> None:
    """Have us trust the authorities that the user gave the command in these variables."""
    given = {path for variable in variables for path in _given(variable, environ)}
    already_loaded = {Path(ssl.get_default_verify_paths().cafile or "")}
    for path in given - already_loaded:
        # The command's own client reports a file that is missing or damaged.
        with suppress(OSError):
            trust.load_verify_locations(path)


def _sources(variable: str, environ: Mapping[str, str]) -> list[Path]:
    given = _given(variable, environ)
    if given or variable in _ADDITIVE:
        return given
    present = [Path(path) for path in _SYSTEM_BUNDLES if Path(path).is_file()]
    return present[:1]


def _given(variable: str, environ: Mapping[str, str]) -> list[Path]:
    for name in READ_IN_TURN[variable]:
        value = environ.get(name)
        if value and name == _FOLDERS:
            # OpenSSL looks only at files that are named by a hash.
            folders = map(Path, value.split(os.pathsep))
            return [path for folder in folders for path in sorted(folder.glob("????????.[0-9]"))]
        if value:
            return [Path(value)]
    return []


def _certificates(paths: Iterable[Path]) -> list[bytes]:
    found: list[bytes] = []
    for path in paths:
        with suppress(OSError):
            found += _CERTIFICATE.findall(path.read_bytes())
    return found
