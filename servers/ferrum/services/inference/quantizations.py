"""Chooses among a repository's GGUF files, by their names."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from ferrum.client.errors import PreconditionError

_FILE = re.compile(r"(?P<stem>.+?)(-\d{5}-of-(?P<parts>\d{5}))?\.gguf", re.IGNORECASE)
_LABEL = re.compile(
    r"(?<![A-Z\d])(?:UD-)?(?:[IT]?Q\d(?:_[A-Z\d]+)*|BF16|FP?16|FP?32|MXFP4)(?![A-Z\d])"
)
_NO_MODEL = re.compile(r"(?<![a-z])(mmproj|imatrix(?=\.gguf)|^mtp)(?![a-z])", re.IGNORECASE)
_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_K", "Q4_0", "IQ4_XS", "Q5_K_M", "Q5_K_S", "Q6_K", "Q8_0")
# About a billion parameters. Four bits a weight cost a smaller model much, and save it little.
_SMALL_Q8_BYTES = 1_100_000_000


@dataclass(frozen=True)
class Variant:
    """A model at one precision."""

    stem: str
    parts: tuple[str, ...]
    size: int

    @property
    def name(self) -> str:
        return PurePosixPath(self.stem).name

    @property
    def label(self) -> str:
        return str([self.name, *_LABEL.findall(self.stem.upper())][-1])


def variants(sizes: Mapping[str, int]) -> list[Variant]:
    """The models among files of these names and sizes, but for one that lacks a part."""
    groups = defaultdict(list)
    for name in sorted(sizes):
        if (found := _FILE.fullmatch(name)) and not _NO_MODEL.search(name):
            groups[found["stem"], int(found["parts"] or 1)].append(name)
    # Some publish a model both whole and split. The whole one comes last, and so stays.
    whole = {
        stem: Variant(stem, tuple(parts), sum(sizes[part] for part in parts))
        for (stem, count), parts in sorted(groups.items(), reverse=True)
        if len(parts) == count
    }
    return sorted(whole.values(), key=lambda variant: (variant.size, variant.stem))


def matching(offered: list[Variant], wanted: str) -> list[Variant]:
    """Those with this quantization or file name; with neither, those of the best everyday one."""
    if wanted:
        wanted = wanted.upper().removesuffix(".GGUF")
        return [one for one in offered if wanted in (one.label.upper(), one.name.upper())]
    small = any(one.label == "Q8_0" and one.size < _SMALL_Q8_BYTES for one in offered)
    found = (matching(offered, label) for label in (("Q8_0",) if small else _PREFERRED))
    return next(filter(None, found), [])


def choose(repository: str, offered: list[Variant], wanted: str) -> Variant:
    """Raises PreconditionError, with the choices, unless exactly one fits."""
    found = matching(offered, wanted) or ([] if wanted else offered)
    if len(found) == 1:
        return found[0]
    labels = [one.label for one in offered]
    choices = [one.label if labels.count(one.label) == 1 else one.name for one in found or offered]
    problem = "several GGUF files that fit" if found else f"no {wanted} GGUF"
    raise PreconditionError(
        f"{repository} has {problem}; choose among {', '.join(choices)}, "
        f"as in {repository}:{choices[0]}"
    )
