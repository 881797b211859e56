"""A checkpoint's tokenizer, as GGUF metadata."""

import gguf

from ferrum.client.errors import PreconditionError
from ferrum.services.inference.checkpoint import Checkpoint, Json
from ferrum.services.inference.recipe import OTHER_MODELS

_LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp has its ways of splitting text built in, and knows them by name.
_SPLITTERS: dict[tuple[str, ...], str] = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_LLAMA3_PATTERN, "ByteLevel"): "llama-bpe",
}


def add_vocabulary(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    """Raises PreconditionError for a tokenizer that llama.cpp wouldn't reproduce."""
    tokenizer = checkpoint.read_json("tokenizer.json")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter(tokenizer))

    known = {id: (text, gguf.TokenType.NORMAL) for text, id in tokenizer["model"]["vocab"].items()}
    for added in tokenizer.get("added_tokens", []):
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        known[added["id"]] = (added["content"], kind)
    tokens = [
        known.get(id, (f"[PAD{id}]", gguf.TokenType.UNUSED))
        for id in range(checkpoint.number("vocab_size"))
    ]
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])

    ids = {text: id for id, (text, _) in enumerate(tokens)}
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


def splitter(tokenizer: Json) -> str:
    """llama.cpp's name for the pre-tokenizer. Raises PreconditionError if it has none."""
    outer = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(
        step.get("pattern", {}).get("Regex") or step.get("type")
        for step in outer.get("pretokenizers", [outer])
    )
    is_bpe = tokenizer.get("model", {}).get("type") == "BPE"
    if not is_bpe or tokenizer.get("normalizer") or steps not in _SPLITTERS:
        raise PreconditionError(
            "Ferrum converts only the byte-level tokenizers of GPT-2, SmolLM and Llama 3, and "
            f"this model has another; {OTHER_MODELS}"
        )
    return _SPLITTERS[steps]
