"""Words without which code that takes no request can't be at fault, so that it needn't be run."""

import re
from functools import lru_cache

from tree_sitter import Node

from ferrum.services.review.java.syntax import parent
from ferrum.services.review.java.unit import Unit

_LISTED_NAMES = """
MessageDigest Cipher KeyGenerator KeyPairGenerator Signature Mac SecretKeyFactory DigestUtils
Hashing SSLContext setEnabledProtocols setSecure isEqual getConnection setPassword
AwsBasicCredentials Credentials KeyStore HMAC256 HMAC384 HMAC512 signWith
setSigningKey hmacShaKeyFor setBasicAuth setBearerAuth basicAuthentication setClientSecret setApiKey
setSeed ThreadLocalRandom RandomStringUtils RandomUtils RandomGenerator DocumentBuilderFactory
SAXParserFactory XMLInputFactory TransformerFactory XMLReaderFactory SchemaFactory
createUnmarshaller
"""
_NAMES = frozenset(_LISTED_NAMES.split())
_CALLS = ("random", "password")
_CREATED = re.compile(
    r"(Splittable)?Random|(SecretKey|PBEKey|DES(ede)?Key|IvParameter|GCMParameter)Spec|\w+Credentials"
    r"|Password(Authentication|Protection)|UsernamePassword\w+|SAXReader|SAXBuilder|XMLDecoder"
    r"|(?i:md[245]|sha1)\w+|(DES|DESede|RC[24]|Blowfish)Engine|MessageDigestPasswordEncoder"
    r"|ObjectInputStream|XStream|Yaml"
)
_STRINGS = re.compile(
    rb'"(?i:md[245]"|sha-?1"|des|rc4|aes/ecb|authorization"|password"|x-api-key")'
)
_OPEN_ENDED = [
    re.compile(pattern)
    for pattern in (
        rb"Cipher\.getInstance\((?!\"[^\"]*\"[,)])",
        rb"Digest\.getInstance\((?!\"[^\"]*\"[,)])",
        rb"new (?:Splittable)?Random\(",
        rb"ThreadLocalRandom\.",
        rb"Math\.random\(",
        rb"DriverManager\.",
        rb"String (?:apiKey|password|secret|clientSecret);",
        rb"Factory\.new(?:Instance|Factory)\(",
    )
]


@lru_cache(maxsize=16)
def found_in(unit: Unit) -> list[Node]:
    """In the order of the text."""
    named = unit.mentions_of_any(_NAMES)
    found = [node for node in named if parent(node).type.startswith("method_")]
    found += unit.mentions("SECURITY_CREDENTIALS")
    found += unit.calls(*_CALLS)
    found += [node for type, node in unit.creations if _CREATED.fullmatch(type)]
    if _STRINGS.search(unit.data):
        strings = unit.nodes("string_literal")
        found += [one for one in strings if _STRINGS.match(unit.data, one.start_byte)]
    return sorted(found, key=lambda node: node.start_byte)


def leaves_it_to_callers(code: bytes) -> bool:
    """Whether its safety may depend on what other classes give it, or do with its results."""
    return any(pattern.search(code) for pattern in _OPEN_ENDED)
