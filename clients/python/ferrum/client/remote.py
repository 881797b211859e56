"""Where a Ferrum server on the network is, and how to be let in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ferrum.client.errors import InvalidArgumentError

PLACEMENT_VARIABLE = re.compile(r"FERRUM_([A-Z]+)_(ADDRESS|TOKEN)")
_ADDRESS = re.compile(r"(?:(grpcs?)://)?((?:[\w.-]+|\[[0-9a-f:.]+\]):([0-9]{1,5}))/?", re.I)


@dataclass(frozen=True)
class Remote:
    address: str
    """`HOST:PORT`, or `grpcs://HOST:PORT` for TLS."""
    token: str = field(repr=False)
    ca_file: str = ""
    """Certificates in PEM to trust in place of the usual authorities."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[!-~]+", self.token):
            problem = "its token holds a character that no token has" if self.token else "no token"
            raise InvalidArgumentError(
                f"can't call {self.address}: {problem}; set FERRUM_TOKEN to what "
                "`ferrum token create NAME` prints on that server"
            )

    @classmethod
    def at(
        cls,
        address: str,
        environ: Mapping[str, str],
        token: str | None = None,
        ca_file: Path | str | None = None,
    ) -> "Remote":
        """The token and the authority are FERRUM_TOKEN and FERRUM_CA_FILE unless they are given."""
        authority = ca_file or environ.get("FERRUM_CA_FILE")
        return cls(
            address.strip(),
            (token or environ.get("FERRUM_TOKEN", "")).strip(),
            str(Path(authority).expanduser().absolute()) if authority else "",
        )

    def grpc_target(self) -> tuple[str, bool]:
        """`HOST:PORT`, and whether it speaks TLS."""
        parts = _ADDRESS.fullmatch(self.address)
        if parts is None or not 0 < int(parts[3]) < 65536:
            raise InvalidArgumentError(
                f"{self.address!r} is no gRPC address; use HOST:PORT, or grpcs://HOST:PORT for TLS"
            )
        return parts[2], (parts[1] or "").lower() == "grpcs"

    def authorities(self) -> bytes | None:
        try:
            certificates = Path(self.ca_file).read_bytes() if self.ca_file else None
        except OSError as error:
            raise InvalidArgumentError(f"can't read {self.ca_file}: {error.strerror}") from None
        if certificates is not None and b"-----BEGIN CERTIFICATE-----" not in certificates:
            raise InvalidArgumentError(f"{self.ca_file} holds no certificate in PEM")
        return certificates and certificates.removeprefix(b"\xef\xbb\xbf")


def placements(environ: Mapping[str, str]) -> dict[str, Remote]:
    """The servers that FERRUM_NAME_ADDRESS puts elsewhere, by name."""
    found = filter(None, map(PLACEMENT_VARIABLE.fullmatch, environ))
    return {
        variable[1].lower(): Remote.at(address, environ, environ.get(f"FERRUM_{variable[1]}_TOKEN"))
        for variable in found
        if variable[2] == "ADDRESS" and (address := environ[variable[0]])
    }
