"""What Ferrum's A2A door and its A2A client agree on. Import it before the SDK."""

import base64
import hashlib
import os
from collections.abc import Mapping

import rfc8785

# The SDK's own tracing is deprecated, and says so on import.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")

TEAM_REQUEST = "ferrum.team.request"
"""The key of the data part that holds a team's request to one of its roles."""

_PUBLIC_MEMBERS = ("crv", "e", "kty", "n", "x", "y")


def thumbprint(key: Mapping[str, str]) -> str:
    """Of a public JWK, as RFC 7638 defines it."""
    members = rfc8785.dumps({name: key[name] for name in _PUBLIC_MEMBERS if name in key})
    return base64.urlsafe_b64encode(hashlib.sha256(members).digest()).decode().rstrip("=")
