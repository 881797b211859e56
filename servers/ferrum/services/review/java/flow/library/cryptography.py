"""Algorithms, keys and passwords, wherever in the project their constants are written."""

import re

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.java.flow import randomness
from ferrum.services.review.java.flow.library.call import Call
from ferrum.services.review.java.flow.reporting import report_setting
from ferrum.services.review.java.flow.state import SIZE
from ferrum.services.review.java.flow.values import UNKNOWN, Value

_WEAK_HASH = re.compile(r"(?i)(hmac)?md[245](with\w+)?|sha[-_]?1?(with\w+)?")
_WEAK_CIPHER = re.compile(
    r"(?i)(des|desede|tripledes|3des|rc[24]|arcfour|blowfish)\b|pbewith.*(des|rc)"
)
_ECB = re.compile(r"(?i)aes(_\d+)?(/ecb/.*)?")
_UNPADDED_RSA = re.compile(r"(?i)rsa/\w+/nopadding")
_OLD_PROTOCOLS = {"SSLv2", "SSLv3", "TLSv1", "TLSv1.1"}
_LEAST_BITS = {"RSA": 2048, "DSA": 2048, "DH": 2048, "EC": 224}
_TAKE_SECRETS = (
    ("DriverManager", "getConnection", 2),
    (r"\w*DataSource", "getConnection", 1),
    (r"(SecretKey|PBEKey|DESKey|DESedeKey)Spec|PasswordProtection", "new", 0),
    (r"PasswordAuthentication|UsernamePassword\w+|Basic(AWS)?Credentials|KerberosKey", "new", 1),
    ("AwsBasicCredentials|Credentials", "create|basic", 1),
    ("KeyStore|KeyManagerFactory", "load|store|getKey|init", 1),
    ("Algorithm|Keys", r"HMAC\d+|hmacShaKeyFor", 0),
    (".*", "set(Password|SigningKey|SecretKey|ApiKey|ClientSecret|BearerAuth)|password", 0),
    (".*", "signWith|setBasicAuth|basicAuthentication", -1),
)
_ASKS_FOR_A_SECRET = re.compile(r"(?i)(pass(word)?|secret|token|api.?key)['`]")
_KEYS_OF_SECRETS = re.compile(r"(?i)(.*\.)?password|.*credentials|authorization|x-api-key")


def check(call: Call) -> None:
    if call.args:
        _algorithm(call)
        _parameters(call)
        _secret(call)
    if call.is_("DigestUtils|Hashing", r"(?i:(get)?(md[25]|sha1?)(hex|digest\w*)?)"):
        _weak(call, "weak-hash", UNKNOWN, f"{call.label} uses a hash that has known collisions.")
    if call.is_(r"(?i:(md[245]|sha1)(digest|hash|passwordencoder))", "new"):
        _weak(call, "weak-hash", UNKNOWN, f"{call.label} is a hash that has known collisions.")
    if call.is_("(DES|DESede|RC[24]|Blowfish)Engine", "new"):
        _weak(call, "weak-cipher", UNKNOWN, f"{call.label} is a cipher that can be broken.")


def _algorithm(call: Call) -> None:
    given = call.whole(0)
    for name in given.texts:
        hashes = call.is_(
            r"MessageDigest\w*|Signature|Mac|DigestUtils|SimpleHash", "getInstance|getDigest|new"
        )
        if hashes and _WEAK_HASH.fullmatch(name):
            _weak(call, "weak-hash", given, f"{name} has known collisions.")
        if call.is_("Cipher|KeyGenerator|SecretKeyFactory", "getInstance"):
            if found := _WEAK_CIPHER.match(name):
                _weak(call, "weak-cipher", given, f"{found[0]} can be broken.")
            elif call.receiver.type == "Cipher" and _ECB.fullmatch(name):
                message = "AES in ECB mode, its default, shows which blocks are equal."
                _weak(call, "weak-cipher", given, message)
            elif _UNPADDED_RSA.fullmatch(name):
                _weak(call, "weak-cipher", given, "RSA without padding can be broken.")
    if call.is_("SSLContext", "getInstance") or call.named("set(Enabled)?Protocols"):
        names = {n for one in (given, *call.machine.state.contents(given)) for n in one.texts}
        if old := names & _OLD_PROTOCOLS:
            _weak(call, "old-tls-protocol", given, f"{min(old)} has been withdrawn as unsafe.")


def _parameters(call: Call) -> None:
    machine = call.machine
    if call.is_("KeyPairGenerator", "initialize") and (bits := call.arg(0).number):
        for name in call.receiver.texts:
            if bits < _LEAST_BITS.get(name.upper(), 0):
                _weak(call, "short-key", UNKNOWN, f"{name} keys of {bits} bits are too short.")
    if call.is_("(Iv|GCM)ParameterSpec", "new"):
        vector = call.arg(1 if call.receiver.type.startswith("GCM") else 0)
        randomness.check(machine, "an initialization vector", vector, call.node)
        never_filled = [*machine.state.heap.get((*vector.refs, 0)[0], ())] == [SIZE]
        if (vector.literal or never_filled) and not _only_decrypts(call):
            _weak(call, "fixed-iv", vector, "The initialization vector is the same every time.")


def _only_decrypts(call: Call) -> bool:
    code = call.machine.frame.code.text or b""
    return b"DECRYPT_MODE" in code and b"ENCRYPT_MODE" not in code


def _secret(call: Call) -> None:
    given = [call.whole(at) for types, names, at in _TAKE_SECRETS if call.is_(types, names)]
    sets_one = call.named("put|set(Request)?Property|(set|add)?[Hh]eader|set|add")
    if sets_one and any(map(_KEYS_OF_SECRETS.fullmatch, call.arg(0).texts)):
        given.append(call.whole(1))
    if call.named("equals|isEqual"):
        pair = [call.subject, call.whole(-1)]
        names = [str(taint.origin) + taint.trail[0].note for one in pair for taint in one.taints]
        if call.name == "isEqual" or any(map(_ASKS_FOR_A_SECRET.search, names)):
            given += [one for one in pair if any(len(text) > 3 for text in one.texts)]
    for value in given:
        randomness.check(call.machine, "a key or a password", value, call.node)
        report_secret(call, value)


def report_secret(call: Call, value: Value) -> None:
    message = f"A secret that is written in the code is given to {call.label}."
    for piece in value.literal if call.machine.state.reached else ():
        flow = (piece, call.machine.step(call.node, "is used as a secret"))
        call.machine.hits.append(
            Hit("hardcoded-secret", piece.place, message, flow=flow, secret=True)
        )


def _weak(call: Call, rule: str, value: Value, message: str) -> None:
    report_setting(call.machine, rule, value, call.node, message)
