import pytest

from ferrum.services.knowledge.citations import check

PASSAGES = [
    "The relief valve opens at 3.5 bar and was serviced by Dr. Okafor.",
    "The tank holds 1,200 litres. Read the level from `levels[0]`.",
    "Котёл работает на газе.",
]


@pytest.mark.parametrize(
    ("reply", "evidence"),
    [
        ("The valve opens at 3.5 bar [1]. The tank holds 1200 litres [2].", [[0], [1]]),
        ("The valve opens at 3.5 bar. [1] The tank holds 1,200 litres.[2]", [[0], [1]]),
        ("1. The valve opens at 3.5 bar [1]\n2. The tank holds litres [2]", [[0], [1]]),
        ("The valve opens at 3.5 bar and the tank holds 1200 litres [1, 2].", [[0, 1]]),
        ("The valve opens at 3.5 bar [1][2][3].", [[0]]),
        ("The valve opens at 3.5 bar[1].", [[0]]),
        ("Dr. Okafor services the valves [1].", [[0]]),
        ("Котел работает на газе [3].", [[2]]),
        ("The tank holds 1200 litres [1].", [[1]]),
        ("The tank holds 1200 litres [9].", [[1]]),
        ("The tank holds 1200 litres.", [[1]]),
        ("The valve opens at 5 bar [1].", [[]]),
        ("The valve never opens at 3.5 bar [1].", [[]]),
        ("The valve was serviced by Dr. Lindqvist [1].", [[]]),
        ("The valve is made of Swedish brass [1].", [[]]),
        ("[1] [2]", []),
    ],
)
def test_a_sentence_keeps_only_the_passages_that_bear_it_out(reply, evidence):
    assert [claim.evidence for claim in check(reply, PASSAGES)] == evidence


def test_an_index_in_code_is_no_citation():
    (claim,) = check("Read the level from `levels[0]` [2].", PASSAGES)
    assert (claim.sentence, claim.evidence) == ("Read the level from `levels[0]`.", [1])
