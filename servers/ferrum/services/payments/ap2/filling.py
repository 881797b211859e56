"""Whether a cart is exactly what a shopping list asks for: a maximum flow.

Giving each line the first item that suits it is wrong, since a later line may have no other.
"""

from collections import Counter, deque
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise


def fills(wanted: Sequence[tuple[Collection[str], int]], cart: Mapping[str, int]) -> bool:
    """Each line of `wanted` is the items that will do, and how many of them in all."""
    if sum(quantity for _, quantity in wanted) != sum(cart.values()):
        return False
    choices = [[item for item in accepted if item in cart] for accepted, _ in wanted]
    left = dict(cart)
    given: dict[str, Counter[int]] = {item: Counter() for item in cart}
    for line, (_, lacking) in enumerate(wanted):
        while lacking:
            if not (swaps := _swaps(line, choices, given, left)):
                return False
            spare = swaps[0][1]
            handed_over = [(giver, item) for (giver, _), (_, item) in pairwise(swaps)]
            moved = min(lacking, left[spare], *(given[item][giver] for giver, item in handed_over))
            for taker, item in swaps:
                given[item][taker] += moved
            for giver, item in handed_over:
                given[item][giver] -= moved
            left[spare] -= moved
            lacking -= moved
    return True


def _swaps(
    start: int,
    choices: Sequence[Sequence[str]],
    given: Mapping[str, Counter[int]],
    left: Mapping[str, int],
) -> list[tuple[int, str]]:
    """The shortest series of lines that each take an item, and give one up to the next.

    The first takes one that is spare, and the last is `start`.
    """
    taker_of: dict[str, int] = {}
    gives_up: dict[int, str | None] = {start: None}
    lines = deque([start])
    while lines:
        line = lines.popleft()
        for item in (item for item in choices[line] if item not in taker_of):
            taker_of[item] = line
            if left[item]:
                swaps = [(line, item)]
                while (passed := gives_up[swaps[-1][0]]) is not None:
                    swaps.append((taker_of[passed], passed))
                return swaps
            holders = [one for one, count in given[item].items() if count and one not in gives_up]
            gives_up |= dict.fromkeys(holders, item)
            lines += holders
    return []
