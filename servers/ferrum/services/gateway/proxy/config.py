"""What the TOML file may say."""

import ipaddress
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from yarl import URL

from ferrum.client.errors import InvalidArgumentError
from ferrum.core.listening import Address

Place = tuple[str | int, ...]
"""Where in the file something stands, as in ("routes", 0, "pool")."""

_SIZES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_PERIODS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_RATE = re.compile(r"([1-9][0-9]{0,8}) ?/ ?(s(?:ec|econd)?|m(?:in|inute)?|h(?:our)?|d(?:ay)?)")
_TOKEN = r"^[\w!#$%&'*+.^`|~-]+$"


class ConfigError(Exception):
    def __init__(self, place: Place, problem: str) -> None:
        super().__init__(problem)
        self.place = place


def _expanded(text: str, info: ValidationInfo) -> str:
    """`${NAME}` stands for that variable, so that no secret need be in the file."""
    environ: Mapping[str, str] = (info.context or {}).get("environ", {})

    def value(name: re.Match[str]) -> str:
        if not environ.get(name[1]):
            raise ValueError(f"the variable {name[1]} isn't set")
        return environ[name[1]].strip()

    if not (text := re.sub(r"\$\{(\w+)\}", value, text)).isprintable():
        raise ValueError("it has a control character")
    return text


def _size(given: object) -> object:
    if not isinstance(given, str):
        return given
    if not (size := re.fullmatch(r"([0-9]{1,15}) ?([kmg]i?)?b?", given.strip().lower())):
        raise ValueError('use a size such as "10MB" or "1GiB"')
    return int(size[1]) * _SIZES[size[2] or ""]


def _address(text: str) -> str:
    try:
        return str(Address.parse(text))
    except InvalidArgumentError as error:
        raise ValueError(str(error)) from None


def _origin(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host or url.user or url.query or url.fragment:
        raise ValueError('use an address such as "http://10.0.0.5:3000", with no login or query')
    return str(url).rstrip("/")


def _path(text: str) -> str:
    if not re.fullmatch(r"(/(?!\.\.?(/|$))[\w.~:@!$&'()+,=-]+)*/?", text, re.ASCII) or not text:
        raise ValueError('use the start of a path, such as "/api", without wildcards or escapes')
    return text


def _file(text: str, info: ValidationInfo) -> str:
    folder: Path = (info.context or {}).get("folder", Path())
    if not (file := folder / Path(text).expanduser()).is_file():
        raise ValueError(f"there is no file {file}")
    return str(file)


def _rate(text: str) -> str:
    if not _RATE.fullmatch(text := text.strip().lower()):
        raise ValueError('use a rate such as "100/s", "600/minute" or "1000/day"')
    return text


Secret = Annotated[str, AfterValidator(_expanded), Field(min_length=1)]
File = Annotated[str, AfterValidator(_file)]
Seconds = Annotated[float, Field(gt=0, le=30 * 86400)]
Size = Annotated[int, BeforeValidator(_size), Field(ge=0)]
_Address = Annotated[str, AfterValidator(_address)]
_Origin = Annotated[str, AfterValidator(_expanded), AfterValidator(_origin)]
_Path = Annotated[str, AfterValidator(_path)]
_Name = Annotated[str, Field(pattern=_TOKEN)]
_Host = Annotated[str, AfterValidator(str.lower), Field(pattern=r"^(\*\.)?[\w.-]+$|^\[[\w:.]+\]$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Tls(Section):
    certificate: File
    key: File | None = None


class Key(Section):
    secret: Secret | None = None
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if (self.secret is None) == (self.sha256 is None):
            raise ValueError("give either its `secret` or the `sha256` of that")
        return self


class Jwt(Section):
    algorithms: Annotated[list[str], Field(min_length=1)]
    secret: Secret | None = None
    key_file: File | None = None
    issuer: str | None = None
    audience: str | None = None

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if (self.secret is None) == (self.key_file is None):
            raise ValueError("give either a `secret`, or a `key_file` in PEM or JWKS")
        return self


class Health(Section):
    path: _Path
    interval_seconds: Seconds = 5
    timeout_seconds: Seconds = 2
    failures: Annotated[int, Field(ge=1)] = 2


class Breaker(Section):
    failures: Annotated[int, Field(ge=0)] = 5
    open_seconds: Seconds = 5


class Pool(Section):
    upstreams: Annotated[list[_Origin], Field(min_length=1)]
    balance: Literal["round-robin", "least-busy"] = "round-robin"
    health: Health | None = None
    breaker: Breaker = Breaker()
    ca_file: File | None = None


class Route(Section):
    name: _Name | None = None
    hosts: list[_Host] = []
    path: _Path = "/"
    methods: list[Annotated[_Name, AfterValidator(str.upper)]] = []
    pool: str
    rewrite: _Path | None = None
    keep_host: bool = False
    set_headers: dict[_Name, Secret] = {}
    keys: list[str] = []
    jwt: str | None = None
    rate: Annotated[str, AfterValidator(_rate)] | None = None
    burst: Annotated[int, Field(ge=1)] | None = None
    max_body: Size | None = None
    connect_seconds: Seconds = 5
    read_seconds: Seconds | None = None
    total_seconds: Seconds | None = None
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    adapter: str | None = None
    options: dict[str, Any] = Field({}, repr=False)
    """The adapter's."""

    @property
    def allowance(self) -> tuple[float, int] | None:
        """Requests a second, and how many may come at once."""
        if not (rate := _RATE.fullmatch(self.rate or "")):
            return None
        return int(rate[1]) / _PERIODS[rate[2][0]], self.burst or int(rate[1])


class Config(Section):
    listen: _Address = "127.0.0.1:8080"
    admin: _Address = "127.0.0.1:8081"
    admin_key: Secret | None = None
    tls: Tls | None = None
    client_seconds: Seconds = 60
    drain_seconds: Seconds = 30
    max_connections: Annotated[int, Field(ge=1)] = 10_000
    access_log: bool = True
    trusted_proxies: list[str] = []
    keys: dict[_Name, Key] = {}
    jwt: dict[str, Jwt] = {}
    pools: dict[_Name, Pool]
    routes: Annotated[list[Route], Field(min_length=1)]

    @field_validator("trusted_proxies")
    @classmethod
    def _are_networks(cls, given: list[str]) -> list[str]:
        return [str(ipaddress.ip_network(one, strict=False)) for one in given]
