"""A checkpoint's tokenizer, as GGUF metadata."""

import re

import gguf

from ferrum.client.errors import PreconditionError
from ferrum.services.inference.checkpoint import Checkpoint, Json
from ferrum.services.inference.recipe import OTHER_MODELS

_LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_TEKKEN_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp has its ways of splitting text built in, and knows them by name.
_SPLITTERS: dict[tuple[str, ...], str] = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_LLAMA3_PATTERN, "ByteLevel"): "llama-bpe",
    (_TEKKEN_PATTERN, "ByteLevel"): "tekken",
}
# llama.cpp puts a space before every stretch of text between special tokens, or before none.
# "first" is as none, since these models' prompts begin with a special token.
_SPACE_FIRST: dict[tuple[str, ...], bool] = {
    ("Prepend ▁", "Replace ▁"): True,
    ("Replace ▁",): False,
    ("Metaspace always",): True,
    ("Metaspace first",): False,
    ("Metaspace never",): False,
}
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


def add_vocabulary(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    """Raises PreconditionError for a tokenizer that llama.cpp wouldn't reproduce."""
    tokenizer = checkpoint.read_json("tokenizer.json")
    scheme, model = _scheme(tokenizer), tokenizer["model"]

    known = {id: (text, gguf.TokenType.NORMAL) for text, id in model["vocab"].items()}
    if model.get("byte_fallback"):
        bytes_ = {id: text for text, id in model["vocab"].items() if _BYTE.fullmatch(text)}
        if len(bytes_) != 256:
            raise PreconditionError(f"the tokenizer lacks tokens for some bytes; {OTHER_MODELS}")
        known |= {id: (text, gguf.TokenType.BYTE) for id, text in bytes_.items()}
    for added in tokenizer.get("added_tokens", []):
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        known[added["id"]] = (added["content"], kind)
    tokens = [
        known.get(id, (f"[PAD{id}]", gguf.TokenType.UNUSED))
        for id in range(checkpoint.number("vocab_size"))
    ]
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
    if isinstance(scheme, str):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(scheme)
        writer.add_token_merges([" ".join(pair) for pair in merges])
    else:
        writer.add_tokenizer_model("llama")
        writer.add_add_space_prefix(scheme)
        writer.add_token_scores(_scores([text for text, _ in tokens], merges))
    _add_markers(writer, checkpoint, {text: id for id, (text, _) in enumerate(tokens)})


def _add_markers(writer: gguf.GGUFWriter, checkpoint: Checkpoint, ids: dict[str, int]) -> None:
    if (start := ids.get(checkpoint.special_token("bos_token"))) is not None:
        writer.add_bos_token_id(start)
    named_end = ids.get(checkpoint.special_token("eos_token"))
    ends = [id for id in (named_end, *checkpoint.end_token_ids) if id is not None]
    # GGUF has room for three tokens that end a reply.
    places = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, id in zip(places, dict.fromkeys(ends), strict=False):
        add(id)
    # The template writes the first token, if the model has one.
    writer.add_add_bos_token(False)
    writer.add_chat_template(checkpoint.chat_template)


def require_convertible(checkpoint: Checkpoint) -> None:
    """Raises PreconditionError for a tokenizer that llama.cpp wouldn't reproduce."""
    _scheme(checkpoint.read_json("tokenizer.json"))


def _scheme(tokenizer: Json) -> str | bool:
    """llama.cpp's name for a byte-level pre-tokenizer, or whether SentencePiece adds a space."""
    model = tokenizer.get("model", {})
    steps = _steps(tokenizer, "normalizer", "normalizers")
    steps += _steps(tokenizer, "pre_tokenizer", "pretokenizers")
    schemes = _SPACE_FIRST if model.get("byte_fallback") else _SPLITTERS
    if model.get("type") != "BPE" or steps not in schemes:
        raise PreconditionError(
            "Ferrum converts only the byte-level tokenizers of GPT-2, SmolLM, Llama 3 and Tekken, "
            f"and the SentencePiece of Llama 2 and Mistral; {OTHER_MODELS}"
        )
    return schemes[steps]


def _steps(tokenizer: Json, stage: str, plural: str) -> tuple[str, ...]:
    outer = tokenizer.get(stage)
    return tuple(map(_step_name, outer.get(plural, [outer]))) if outer else ()


def _step_name(step: Json) -> str:
    match step:
        case {"type": "Split", "pattern": {"Regex": str(pattern)}}:
            return pattern
        case {"type": "Metaspace", "split": False, "prepend_scheme": scheme}:
            return f"Metaspace {scheme}"
        case {"type": "Prepend", "prepend": text} | {"type": "Replace", "content": text}:
            return f"{step['type']} {text}"
    return str(step.get("type"))


def _scores(tokens: list[str], merges: list[list[str]]) -> list[float]:
    """llama.cpp joins the neighbours whose join scores highest: here, the earliest merge's."""
    joins = dict.fromkeys(left + right for left, right in merges)
    ranks = {join: rank for rank, join in enumerate(joins)}
    return [-float(ranks.get(token, len(ranks))) for token in tokens]
