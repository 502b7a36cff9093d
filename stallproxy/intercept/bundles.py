"""The files of certificates that a command's variables name.

1. Each variable that we set keeps what its readers trusted before, and gains only our authority.
2. Only certificates are copied. A user's file may also hold a private key.
3. The client takes our word for a host, so we trust no more than its variables allow. If some take
   the place of the usual authorities, we trust only what all of those hold. Otherwise we trust the
   system's, and what the other variables add.
"""

import errno
import os
import re
import ssl
import sys
from base64 import b64decode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

import platformdirs

from stallproxy.upstream.tls import system_trust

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


def commands_trust(variables: Iterable[str], environ: Mapping[str, str]) -> ssl.SSLContext:
    """The authorities on whose word we may vouch for a host to the readers of these variables."""
    given = {name: paths for name in variables if (paths := _given(name, environ))}
    limits = {tuple(paths) for name, paths in given.items() if name not in _ADDITIVE}
    if limits:
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        certificates = set.intersection(*map(_bodies, limits))
    else:
        trust = system_trust(sys.platform)
        certificates = _bodies(path for paths in given.values() for path in paths)
    for certificate in certificates:
        with suppress(ssl.SSLError):  # The command's own client reports a damaged one.
            trust.load_verify_locations(cadata=certificate)
    return trust


def private_folder() -> Path:
    """Not a shared one: once we had gone, another user could put their authority at our path."""
    folder = platformdirs.user_state_path("stallproxy", appauthor=False) / "authorities"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, "it cannot be written", str(folder))
    return folder


def _sources(variable: str, environ: Mapping[str, str]) -> list[Path]:
    given = _given(variable, environ)
    if given or variable in _ADDITIVE:
        return given
    present = [Path(path) for path in _SYSTEM_BUNDLES if Path(path).is_file()]
    return present[:1]


def _given(variable: str, environ: Mapping[str, str]) -> list[Path]:
    name = next(filter(environ.get, READ_IN_TURN[variable]), None)
    if name is None:
        return []
    values = environ[name].split(os.pathsep) if name == _FOLDERS else [environ[name]]
    paths = []
    for path in map(Path, values):
        # In a folder, OpenSSL looks only at files that are named by a hash.
        paths += sorted(path.glob("????????.[0-9]")) or [path]
    return paths


def _bodies(paths: Iterable[Path]) -> set[bytes]:
    """The certificates decoded, so that they compare equal however they were saved."""
    bodies = set()
    for pem in _certificates(paths):
        with suppress(ValueError):
            bodies.add(b64decode(pem.split(b"-----")[2]))
    return bodies


def _certificates(paths: Iterable[Path]) -> list[bytes]:
    found: list[bytes] = []
    for path in paths:
        with suppress(OSError):
            found += _CERTIFICATE.findall(path.read_bytes())
    return found
