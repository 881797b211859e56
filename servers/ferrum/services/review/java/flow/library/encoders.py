"""Calls that make text harmless for one use or for all, and calls that undo that."""

from ferrum.services.review.java.flow import threats as t
from ferrum.services.review.java.flow.library.call import Call
from ferrum.services.review.java.flow.values import Value, concatenated

_ENCODERS = (
    ("Encode", "for(Html|Xml)Content", {t.XSS}),
    (".*", r"(?i:(escape|encode(For)?|for)(html|xml|javascript|ecmascript)\w*)", t.OF_PAGES),
    (".*", r"(?i:(html|xml|javascript)(escape|encode)\w*)", t.OF_PAGES),
    ("Jsoup|PolicyFactory|Escaper|HtmlEscaper", "clean|sanitize|escape", t.OF_PAGES),
    ("URLEncoder|UriUtils", r"encode\w*", {*t.OF_PAGES, t.PATH, t.REDIRECT}),
    (".*", "encodeForURL|forUriComponent", {*t.OF_PAGES, t.PATH, t.REDIRECT}),
    (".*", r"(?i:(escape|encode(For)?)(ldap|dn)\w*|(filter|name)Encode)", {t.LDAP}),
    ("Rdn|Filter", r"escapeValue|encodeValue|create\w+Filter", {t.LDAP}),
    (r"(Equals|Like|Whitespace\w+|Present)Filter", "new", {t.LDAP}),
    ("LdapQuery(Builder)?|LdapNameBuilder", "is|like|add", {t.LDAP}),
    (".*", "encodeForXPath|escapeXPath", t.OF_XPATH),
    (".*", "encodeForSQL|enquote(Literal|Identifier)", {t.SQL}),
    (".*", "encodeForOS", {t.COMMAND}),
    ("Base64|Encoder|Hex|HexFormat|DatatypeConverter", r"(encode|format|print)\w*", t.OF_INPUT),
    (r"DigestUtils|MessageDigest|Mac|HashFunction|\w*PasswordEncoder|UUID", r"\w+", t.OF_INPUT),
    (".*", r"(?i:saniti[sz]e\w*|escape)", t.OF_INPUT),
)
_NAMES_OF_FILES = (
    ("FilenameUtils|StringUtils|Files", "getName|getBaseName|getExtension|getFile[nN]ame\\w*"),
    ("File|Path", "getName|getFileName"),
)


def result(call: Call) -> Value | None:
    if not (call.args or call.receiver.taints):
        return None
    if call.named(r"(decode|unescape|parse(Base64|Hex))\w*|htmlUnescape|canonicalize"):
        return _decoded(call.whole(0))
    if any(call.is_(*names) for names in _NAMES_OF_FILES):
        return call.subject.part(call.name).without(frozenset({t.PATH}))._replace(type="String")
    for types, names, threats in _ENCODERS:
        if call.is_(types, names):
            kept = call.receiver.as_text()._replace(lead="")
            given = [
                _encoded(call.machine.state.whole(one), frozenset(threats)) for one in call.args
            ]
            type = call.receiver.type if call.is_(r"Ldap\w+|\w+Filter", ".*") else "String"
            return concatenated(kept, *given)._replace(type=type, lead="")
    return None


def _encoded(value: Value, threats: t.Threats) -> Value:
    taints = (
        one._replace(threats=one.threats - threats, encoded=one.encoded | (one.threats & threats))
        for one in value.taints
    )
    return value.as_text()._replace(taints=tuple(taints))


def _decoded(value: Value) -> Value:
    """What was checked before the decoding says nothing of what comes out of it."""
    taints = (
        one._replace(origin=(one.origin,), threats=one.threats | one.encoded, encoded=t.NONE)
        for one in value.taints
    )
    return value.as_text()._replace(taints=tuple(taints), literal=value.literal)
