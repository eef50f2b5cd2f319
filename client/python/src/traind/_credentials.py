"""The coordinator's address, TLS and the token, from arguments or from trainctl's variables."""

import ipaddress
import os
import re
import ssl
from contextlib import suppress
from pathlib import Path

import grpc

from traind._errors import BadInput

StrPath = str | os.PathLike[str]

_MAX_TOKEN_BYTES = 4096


def server_address(server: str | None) -> str:
    address = server or os.environ.get("TRAIND_SERVER")
    if not address:
        raise BadInput("no coordinator is named; give `server`, or set TRAIND_SERVER")
    port = re.fullmatch(r"[^/]+:([0-9]{1,5})", address)
    if not re.fullmatch(r"unix:.+", address) and not (port and 0 < int(port[1]) < 65536):
        raise BadInput(f"`server` and TRAIND_SERVER take HOST:PORT or unix:PATH, not {address!r}")
    return address


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0]
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return address.startswith("unix:") or host.lower() == "localhost"


def _read(path: StrPath, limit: int, place: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise BadInput(f"{place}: cannot read {path}: {error.strerror}") from None


def _system_authorities() -> bytes | None:
    """None leaves it to gRPC, whose Python package has a list of its own."""
    file = ssl.get_default_verify_paths().cafile
    if file is None or "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH" in os.environ:
        return None
    return Path(file).read_bytes()


def tls_credentials(tls: bool | None, tls_ca: StrPath | None) -> grpc.ChannelCredentials | None:
    if tls is False and tls_ca is None:
        return None
    if tls_ca := tls_ca or os.environ.get("TRAIND_TLS_CA"):
        pem = _read(tls_ca, 4 << 20, "`tls_ca` or TRAIND_TLS_CA")
        if not re.search(rb"-----BEGIN (TRUSTED )?CERTIFICATE-----", pem):
            raise BadInput(
                f"{tls_ca} holds no certificate in PEM; name the file of the authority that signed "
                "the coordinator's"
            )
        return grpc.ssl_channel_credentials(pem)
    # A word that we do not know errs on the side of TLS.
    if tls or os.environ.get("TRAIND_TLS", "").lower() not in ("", "0", "false", "no", "off"):
        return grpc.ssl_channel_credentials(_system_authorities())
    return None


def _parse_token(text: str, place: str) -> str:
    """The error never quotes the text."""
    token = text.removeprefix("\ufeff").strip()
    if len(text) > _MAX_TOKEN_BYTES or not re.fullmatch(r"[!-~]+", token):
        raise BadInput(
            f"{place} must hold one token and nothing else, as `trainctl token` prints it"
        )
    return token


def _read_token(file: Path) -> str:
    text = _read(file, _MAX_TOKEN_BYTES + 1, "`token_file` or TRAIND_TOKEN_FILE")
    return _parse_token(text.decode(errors="replace"), f"the token file {file}")


class Token:
    """A file wins over a text, and is read again for each call, so that it can be rotated."""

    def __init__(self, text: str | None, file: StrPath | None) -> None:
        if text is None and file is None:
            text, file = os.environ.get("TRAIND_TOKEN"), os.environ.get("TRAIND_TOKEN_FILE")
        self._file = Path(file).absolute() if file else None
        if self._file:
            self._text = _read_token(self._file)
        else:
            self._text = _parse_token(text, "`token` or TRAIND_TOKEN") if text else ""

    def headers(self) -> tuple[tuple[str, str], ...]:
        # A pipe can be read only once, and a file that is being rewritten may be empty.
        if self._file and self._file.is_file():
            with suppress(BadInput):
                self._text = _read_token(self._file)
        return (("authorization", f"Bearer {self._text}"),) if self._text else ()
