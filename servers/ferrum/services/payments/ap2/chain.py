"""A chain of mandates: the person's, then one by each holder in turn, down to the closed one."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.encoding import digest
from ferrum.services.payments.ap2.es256 import PublicKey, check_form
from ferrum.services.payments.ap2.mandates import Family, Mandate, OpenMandate, kind_of
from ferrum.services.payments.ap2.refusal import RefusedError, quoted
from ferrum.services.payments.ap2.sdjwt import Challenge, Disclosed, Path, SdJwt, holder_of

MAX_SEGMENTS = 8
MIDDLE, LEAF = "kb+sd-jwt+kb", "kb+sd-jwt"
MANDATE: Path = ("delegate_payload", 0)
_SPELLINGS = {MIDDLE: (MIDDLE, "kb-sd-jwt+kb"), LEAF: (LEAF, "kb-sd-jwt")}


@dataclass(frozen=True)
class Segment:
    token: SdJwt
    disclosed: Disclosed
    mandate: Mandate
    signer: PublicKey | None = None
    """None if the signature wasn't checked."""

    @cached_property
    def id(self) -> str:
        """The same whichever disclosures are shown, and however the signature is spelled."""
        source = self.disclosed.sources.get(MANDATE)
        named = f"{digest(self.token.jwt.signed_part)}~{digest(source) if source else ''}"
        return hashlib.sha256(named.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Chain:
    segments: Sequence[Segment]

    @property
    def last(self) -> Mandate:
        return self.segments[-1].mandate

    @property
    def family(self) -> Family:
        return self.last.family

    @property
    def open(self) -> list[tuple[Segment, OpenMandate]]:
        return [(s, s.mandate) for s in self.segments if isinstance(s.mandate, OpenMandate)]

    @property
    def open_hashes(self) -> list[str]:
        """What a payment mandate's reference may name."""
        return [digest(str(segment.token)) for segment, _ in self.open]

    @property
    def challenge(self) -> Challenge | None:
        """The one that it answers. A mandate that the person closed answers none."""
        claims = self.segments[-1].disclosed.claims
        audience, nonce = str(claims.get("aud", "")), str(claims.get("nonce", ""))
        return Challenge(audience, nonce) if len(self.segments) > 1 else None

    def __str__(self) -> str:
        return "~".join(str(segment.token) for segment in self.segments)


def split(token: str) -> list[SdJwt]:
    check_form(token)
    *earlier, last = token.split("~~")
    if len(earlier) >= MAX_SEGMENTS:
        raise RefusedError("too_large", f"a chain may have {MAX_SEGMENTS} segments")
    return [SdJwt.parse(text) for text in (*(text + "~" for text in earlier), last)]


def read_unverified(token: str) -> Chain:
    """For a chain's holder, and for showing one. It proves nothing."""
    segments = []
    for part in split(token):
        disclosed = part.unverified()
        claims = _mandate_in(disclosed)
        segments.append(Segment(part, disclosed, kind_of(claims).read(claims)))
    return Chain(segments)


def read_chain(
    token: str,
    trusted: Iterable[PublicKey],
    clock: Clock,
    challenge: Challenge | None,
    *,
    family: Family | None = None,
    closed: bool = True,
) -> Chain:
    """Check who signed each mandate, and its form and time. What it allows isn't judged here.

    Only a chain that was meant for another verifier is read without a challenge.
    """
    segments: list[Segment] = []
    parts = split(token)
    for part in parts:
        closes = closed and part is parts[-1]
        if segments:
            _check_typ(part, LEAF if closes else MIDDLE)
            signer = holder_of(_mandate_in(segments[-1].disclosed))
        else:
            signer = part.jwt.signer_among(trusted)
        disclosed = part.verify(signer)
        claims = _mandate_in(disclosed)
        if segments:
            check_binding(disclosed.claims, segments[-1].token)
            if ("cnf" in claims) == closes:
                raise RefusedError("binding", "every mandate but the last names a key in cnf")
            if closes and challenge:
                challenge.check(disclosed.claims)
        clock.check(disclosed.claims)
        clock.check(claims)
        mandate = _typed(claims, family, closes)
        family = mandate.family
        segments.append(Segment(part, disclosed, mandate, signer))
    return Chain(segments)


def _check_typ(hop: SdJwt, wanted: str) -> None:
    if (typ := hop.jwt.header.get("typ")) not in _SPELLINGS[wanted]:
        raise RefusedError("typ", f"a hop in this place has the typ {wanted}, not {quoted(typ)}")


def _mandate_in(disclosed: Disclosed) -> dict[str, Any]:
    match disclosed.claims.get("delegate_payload"):
        case [dict() as mandate]:
            # Withholding a choice narrows a mandate. Withholding a limit would widen it.
            if any(gap[-1] in ("constraints", "items") for gap in disclosed.gaps):
                raise RefusedError("disclosure", "one of the mandate's limits is withheld")
            return mandate
    raise RefusedError("disclosure", "delegate_payload must disclose exactly one mandate")


def check_binding(claims: dict[str, Any], previous: SdJwt) -> None:
    forms = {"sd_hash": str(previous), "issuer_jwt_hash": previous.jwt.text}
    stated = [name for name in forms if name in claims]
    if len(stated) != 1 or claims.get("iat") is None:
        raise RefusedError("binding", "a hop has an iat, and one of sd_hash and issuer_jwt_hash")
    if claims[stated[0]] != digest(forms[stated[0]]):
        raise RefusedError("binding", "a hop was signed for another mandate or other disclosures")


def _typed(claims: dict[str, Any], family: Family | None, closes: bool) -> Mandate:
    kind = kind_of(claims)
    if family not in (None, kind.family) or issubclass(kind, OpenMandate) == closes:
        wanted = f"{'a closed' if closes else 'an open'} {family or kind.family} mandate"
        raise RefusedError("vct", f"{claims['vct']} stands where {wanted} should")
    mandate = kind.read(claims)
    if isinstance(mandate, OpenMandate) and not mandate.limit(mandate.required):
        lacking = mandate.required.model_fields["type"].default
        raise RefusedError("schema", f"an open {kind.family} mandate needs a {lacking} constraint")
    return mandate
