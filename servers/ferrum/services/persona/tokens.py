"""A high estimate of a text's tokens, for when the model that will read it isn't known.

The usual four characters to a token is several times too low for CJK, hashes and dense code. No
byte-level tokenizer spends more than a token on a byte, so that is what everything costs here but
for what all vocabularies have merged: a short syllable of Latin letters, and a space before a word.
"""

import re

_CONSONANT = b"[bcdfghlmnprst]"
_PIECE = re.compile(b" ?%b?[aeiou]%b?| ?[A-Za-z]|." % (_CONSONANT, _CONSONANT), re.DOTALL)


def estimate(text: str) -> int:
    """No piece spans a line end, so the estimates of whole lines add up."""
    return len(_PIECE.findall(text.encode()))
