"""Where a network door listens, and the certificate that it shows."""

import errno
import ipaddress
import os
import re
import socket
import ssl
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ferrum.client import InvalidArgumentError, UnavailableError

_ADDRESS = re.compile(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """`HOST:PORT`, or a port alone, which is on loopback. Port 0 is any free one."""
        parts = _ADDRESS.fullmatch(text.strip())
        if parts is None or int(parts[3]) > 65535:
            raise InvalidArgumentError(
                f"{text!r} is no address to listen on; use HOST:PORT, such as 127.0.0.1:7430"
            )
        return cls(parts[1] or parts[2] or "127.0.0.1", int(parts[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def bind(self) -> socket.socket:
        """Raises UnavailableError, with the system's reason."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            numeric = socket.getaddrinfo(self.host, self.port, family, socket.SOCK_STREAM)[0][4]
            listener = socket.create_server(numeric[:2], family=family, backlog=2048)
            # Connections inherit it. asyncio sets it only on sockets that it made, and without it
            # a reply's body waits 40 ms for its head to be acknowledged.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
        except UnicodeError:
            reason = "that is no host's name"
        except socket.gaierror as error:
            reason = str(error.strerror)
        except OSError as error:
            in_use = "the port is in use; stop the program that has it, or choose another"
            reason = in_use if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise UnavailableError(f"can't listen on {self}: {reason}")

    def at(self, port: int) -> Self:
        return replace(self, port=port)


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path

    def context(self) -> ssl.SSLContext:
        """Raises InvalidArgumentError unless the files are a certificate and its key, in PEM."""

        def passphrase() -> str:
            raise InvalidArgumentError(f"the key {self.key} has a passphrase; give one without")

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.certificate, self.key, passphrase)
        except ssl.SSLError:
            raise InvalidArgumentError(
                f"{self.certificate} and {self.key} are not a certificate and its key, in PEM"
            ) from None
        return context
