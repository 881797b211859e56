"""Where a Ferrum server on the network is, and how to be let in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ferrum.client.errors import InvalidArgumentError

PLACEMENT_VARIABLE = re.compile(r"FERRUM_([A-Z]+)_(ADDRESS|TOKEN)")
_HOST = r"(?:[\w.-]+|\[[0-9a-f:.]+\])"
_ADDRESS = re.compile(rf"(?:(grpcs?)://)?({_HOST}:([0-9]{{1,5}}))/?", re.I)
_URL = re.compile(rf"(https?://{_HOST}(?::([0-9]{{1,5}}))?)((?:/[^\s?#]*)?)", re.I)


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
                f"{self.address!r} is no gRPC address; use HOST:PORT, or grpcs://HOST:PORT for "
                "TLS. `ferrum mcp --connect` also takes a URL that begins with http://"
            )
        return parts[2], (parts[1] or "").lower() == "grpcs"

    @property
    def is_http(self) -> bool:
        return self.address.lower().startswith(("http://", "https://"))

    def mcp_url(self) -> str:
        """The address may also be the server's base URL, or that of its older transport."""
        parts = _URL.fullmatch(self.address)
        if parts is None or not 0 < int(parts[2] or 80) < 65536:
            raise InvalidArgumentError(
                "the address must be a URL such as http://HOST:7430/mcp, with no login or query "
                "in it; the token goes in FERRUM_TOKEN"
            )
        return parts[1] + parts[3].rstrip("/").removesuffix("/mcp").removesuffix("/sse") + "/mcp"

    def remedy(self, failure: str) -> str:
        """What to try, given a library's words for a connection that failed."""
        if re.search("certificate", failure, re.I):
            return "set FERRUM_CA_FILE to the authority that signed the server's certificate"
        if re.search("refused|attempts failed|resol|name or service|timed? ?out", failure, re.I):
            return "is `ferrum serve` running there?"
        return (
            "use the address that `ferrum serve` printed: http:// or https:// for its HTTP port, "
            "and HOST:PORT or grpcs:// for its gRPC port"
        )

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
