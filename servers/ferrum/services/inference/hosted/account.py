"""Where a caller's host is, and the key to it."""

import ipaddress
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import httpx2

from ferrum.client.errors import PreconditionError
from ferrum.services.inference.names import HostedModel

_OLLAMA_PORT = 11434


@dataclass(frozen=True)
class Preset:
    title: str
    url_variable: str
    url: str
    domain: str
    """Of the maker's own service, which needs a key."""


_PRESETS = {
    "anthropic": Preset(
        "Anthropic", "ANTHROPIC_BASE_URL", "https://api.anthropic.com", "api.anthropic.com"
    ),
    "deepseek": Preset(
        "DeepSeek", "DEEPSEEK_BASE_URL", "https://api.deepseek.com", "api.deepseek.com"
    ),
    "ollama": Preset("Ollama", "OLLAMA_HOST", f"http://127.0.0.1:{_OLLAMA_PORT}", "ollama.com"),
    "openai": Preset("OpenAI", "OPENAI_BASE_URL", "https://api.openai.com/v1", "api.openai.com"),
}
# The APIs don't say, so these are cautious figures to plan by. A longer prompt is passed on.
_CONTEXT_TOKENS = {
    "anthropic": 200_000,
    "deepseek": 128_000,
    "openai": 128_000,
    "openai-compatible": 32_768,
    "ollama": 32_768,
    "local": 4096,
}


@dataclass(frozen=True)
class Account:
    model: HostedModel
    url: httpx2.URL = field(repr=False)
    key: str = field(repr=False)

    @classmethod
    def of(cls, model: HostedModel, providers: Mapping[str, str]) -> Self:
        preset = _PRESETS[model.host]
        address = providers.get(preset.url_variable, "").strip() or preset.url
        key = providers.get(f"{model.host.upper()}_API_KEY", "").strip()
        account = cls(model, _url(address, model.host), key)
        if not key and (account.is_makers_own or model.host in ("anthropic", "deepseek")):
            other = " or OPENAI_BASE_URL" if model.host == "openai" else ""
            raise PreconditionError(
                f"{model} is hosted by {preset.title}; "
                f"set {account.key_variable}{other}, or choose a local model"
            )
        if not (key.isascii() and key.isprintable()):
            raise PreconditionError(f"{account.key_variable} has characters that no key has")
        return account

    @property
    def key_variable(self) -> str:
        return f"{self.model.host.upper()}_API_KEY"

    @property
    def url_variable(self) -> str:
        return _PRESETS[self.model.host].url_variable

    @property
    def is_makers_own(self) -> bool:
        return f".{self.url.host.rstrip('.')}".endswith(f".{_PRESETS[self.model.host].domain}")

    @property
    def provider(self) -> str:
        """Whose prices apply. Only "local" is free."""
        if self.model.host == "openai" and not self.is_makers_own:
            return "openai-compatible"
        # A local Ollama passes the prompts of its cloud models on.
        is_cloud = self.model.id.lower().endswith((":cloud", "-cloud"))
        if self.model.host == "ollama" and _is_loopback(self.url) and not is_cloud:
            return "local"
        return self.model.host

    @property
    def context_tokens(self) -> int:
        return _CONTEXT_TOKENS[self.provider]

    def http_client(self) -> httpx2.AsyncClient:
        trust_env = not _is_loopback(self.url)
        # A redirect would take the key with it.
        return httpx2.AsyncClient(
            verify=_tls_context(trust_env), trust_env=trust_env, follow_redirects=False
        )


@cache
def _tls_context(trust_env: bool) -> ssl.SSLContext:
    """Reading the authorities' certificates takes 30 ms, which every call would otherwise pay."""
    return httpx2.create_ssl_context(trust_env=trust_env)


def _url(address: str, host: str) -> httpx2.URL:
    preset = _PRESETS[host]
    problem = f"{preset.url_variable} must be an address such as {preset.url}"
    try:
        url = _ollama_url(address) if host == "ollama" else httpx2.URL(address)
    except (httpx2.InvalidURL, ValueError):
        raise PreconditionError(problem) from None
    is_usable = url.host and "%" not in url.host and 0 < (url.port or 1) < 2**16
    if url.scheme not in ("http", "https") or not is_usable:
        raise PreconditionError(problem)
    return url


def _ollama_url(address: str) -> httpx2.URL:
    """OLLAMA_HOST also tells Ollama where to listen, so any part of it may be left out."""
    address = address.strip("\"'")
    if "://" in address:
        url = httpx2.URL(address)
    elif address.lower() == _PRESETS["ollama"].domain:
        url = httpx2.URL(f"https://{address}")
    else:
        ip = _ip(address)
        address = f"[{ip}]" if ip and ip.version == 6 else address
        address = f"127.0.0.1{address}" if address.startswith(":") else address
        # A scheme without a port of its own, so that a written `:80` is kept.
        url = httpx2.URL(f"tcp://{address}")
        url = url.copy_with(scheme="http", port=url.port or _OLLAMA_PORT)
    if (ip := _ip(url.host)) and ip.is_unspecified:
        url = url.copy_with(host="127.0.0.1" if ip.version == 4 else "::1")
    return url.copy_with(path=url.path.rstrip("/").removesuffix("/v1") + "/v1")


def _is_loopback(url: httpx2.URL) -> bool:
    ip = _ip(url.host)
    return ip.is_loopback if ip else url.host == "localhost"


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
