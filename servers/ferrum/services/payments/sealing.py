"""A person's key, encrypted under their passphrase. No server loads this module."""

import json
import secrets
import unicodedata

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from ferrum.client import InvalidArgumentError, PermissionDeniedError
from ferrum.services.payments.ap2.encoding import b64, from_b64
from ferrum.services.payments.ap2.es256 import PrivateKey

MIN_PASSPHRASE = 10
_FORMAT = "scrypt-17-8-1+A256GCM"


def seal(key: PrivateKey, passphrase: str) -> str:
    """As JSON. Each guess at the passphrase takes 128 MiB."""
    if len(passphrase) < MIN_PASSPHRASE:
        raise InvalidArgumentError(f"a passphrase needs at least {MIN_PASSPHRASE} characters")
    kid, salt, nonce = key.public.kid, secrets.token_bytes(16), secrets.token_bytes(12)
    sealed = _cipher(passphrase, salt).encrypt(nonce, key.secret, kid.encode())
    parts = {"salt": b64(salt), "nonce": b64(nonce), "sealed": b64(sealed)}
    return json.dumps({"format": _FORMAT, "kid": kid, **parts})


def unseal(text: str, passphrase: str) -> PrivateKey:
    """Raises PermissionDeniedError for a wrong passphrase."""
    try:
        saved = json.loads(text)
        if saved["format"] != _FORMAT:
            raise ValueError("its format is of a newer Ferrum")
        salt, nonce, sealed = (from_b64(saved[name]) for name in ("salt", "nonce", "sealed"))
        secret = _cipher(passphrase, salt).decrypt(nonce, sealed, saved["kid"].encode())
    except InvalidTag:
        raise PermissionDeniedError("the passphrase is wrong") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InvalidArgumentError(f"the key file can't be read: {error}") from error
    return PrivateKey(saved["kid"], secret)


def _cipher(passphrase: str, salt: bytes) -> AESGCM:
    # Keyboards differ in how they compose an accent.
    typed = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogatepass")
    return AESGCM(Scrypt(salt, length=32, n=2**17, r=8, p=1).derive(typed))
