"""The fuzzing targets, briefly and without coverage to guide them."""

from random import Random
from types import SimpleNamespace

import pytest

from tests.fuzzing.parsers import NAMES, Campaign, Hang, limited, load, mutated


@pytest.mark.parametrize("name", NAMES)
def test_a_parser_accepts_its_seeds(name):
    target = load(name)
    refused = [seed for seed in target.SEEDS if not target.run(seed.encode())]
    # One of the tokens is a chain without the checkout that it pays for, and one that checkout.
    assert refused == (target.SEEDS[-2:] if name == "tokens" else [])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.long
def test_a_parser_survives_mutations_of_its_seeds(name, tmp_path):
    target, random = load(name), Random(1)
    campaign = Campaign(target, tmp_path)
    for _ in range(300):
        campaign.attempt(mutated(target, random.choice(target.SEEDS).encode(), random))
    assert campaign.findings == {}
    assert 0 < campaign.accepted < campaign.inputs


def test_a_campaign_goes_on_and_keeps_the_first_input_of_each_finding(tmp_path):
    campaign = Campaign(SimpleNamespace(run=lambda data: 1 // int(data)), tmp_path)
    for data in (b"x", b"0", b"y", b"1"):
        campaign.attempt(data)
    assert [file.read_bytes() for file in campaign.findings.values()] == [b"x", b"0"]
    assert (campaign.inputs, campaign.accepted) == (4, 1)


def test_a_loop_without_end_is_interrupted():
    with pytest.raises(Hang), limited(0.05):
        any(False for _ in iter(int, 1))
