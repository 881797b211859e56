import json
import re
import time

import pytest
from jsonschema import Draft202012Validator
from mcp import Client, StdioServerParameters

from ferrum.api.markets.v1 import markets_pb2 as pb
from ferrum.client import InvalidArgumentError, NotFoundError, PreconditionError, UnavailableError
from ferrum.core.settings import Settings
from tests.services.markets.sources import (
    AAVE,
    ACCOUNT,
    NOBODY,
    OLD_TOKEN,
    POOLS,
    UPDATED,
    USDC,
    VAULT,
)
from tests.support import FERRUM, SHARED_DATA, require


async def test_prices_come_from_the_first_source_that_has_them(markets, sources):
    found = await markets.get_prices(
        assets=["Bitcoin", f"ethereum:{USDC.upper()}", "rare", f"bsc:{USDC}", "none"]
    )
    assert [(p.price, p.source.name) for p in found.prices] == [
        ("76975.1", "defillama"),
        ("0.0000000012", "defillama"),
        ("2", "coingecko"),
        ("1", "coingecko"),
    ]
    assert (found.prices[0].asset, found.missing) == ("Bitcoin", ["none"])
    for price in found.prices:
        assert (price.as_of.seconds, price.source.host) == (UPDATED, sources.host)
        assert 0 <= time.time() - price.source.fetched_at.seconds < 600
    assert {(path.split("/")[1], key) for path, _, key, _ in sources.asked} == {
        ("coins", None),
        ("gecko", "gecko-key"),
    }
    assert (await markets.get_prices(assets=["bitcoin"], currency="EUR")).prices[0].price == "70000"


async def test_a_failing_source_is_replaced_and_named(markets, sources):
    sources.faults = {"coins": [(502, {})] * 3, "gecko": [None, (401, {})]}
    found = await markets.get_prices(assets=["bitcoin"])
    assert found.prices[0].source.name == "coingecko"
    assert found.notes == [f"defillama at {sources.host} answered 502"]
    with pytest.raises(UnavailableError, match=r"left alone.*401; check its key"):
        await markets.get_prices(assets=["rare"])


@pytest.mark.parametrize("asset", ["../pools", "a,b", "a?b=c", "a b", "..", "a:b:c", "é"])
async def test_an_assets_name_cant_change_the_request(markets, sources, asset):
    with pytest.raises(InvalidArgumentError, match="CHAIN:ADDRESS"):
        await markets.get_prices(assets=[asset])
    assert not sources.asked


async def test_a_position_is_exact_and_of_one_block(markets):
    held = await markets.get_position(
        address=ACCOUNT.upper(),
        tokens=[USDC, OLD_TOKEN, NOBODY],
        vaults=[VAULT, USDC],
        aave_pool=AAVE,
    )
    usdc, old, nothing, vault, no_vault = held.holdings
    assert (held.balance, held.block, held.as_of.seconds) == ("1.000000000000000001", 16, UPDATED)
    assert (usdc.symbol, usdc.balance) == ("USDC", "1.5")
    assert (old.symbol, old.balance.replace(".", "")) == ("OLD", str(2**256 - 1))
    assert (vault.balance, vault.asset, vault.asset_balance, vault.problem) == (
        "2",
        USDC,
        "2.1",
        "",
    )
    assert "nothing answers" in nothing.problem
    assert "reverted" in no_vault.problem
    assert held.loan == pb.Loan(
        collateral="1000",
        debt="750",
        available="0",
        liquidation_threshold=0.825,
        loan_to_value=0.8,
        health_factor=1.1,
    )
    assert "node-key" not in str(held)


async def test_a_position_that_cant_be_read_says_why(markets, sources):
    with pytest.raises(InvalidArgumentError, match="ENS"):
        await markets.get_position(address="name.eth")
    with pytest.raises(PreconditionError, match=r"FERRUM_CHAIN_URLS, which has ethereum"):
        await markets.get_position(address=ACCOUNT, chain="base")
    sources.faults = {
        "node": [b'{"error": {"code": -32005, "message": "too many"}}', b'{"result": 5}']
    }
    for words in ("-32005, 'too many'", "documented"):
        with pytest.raises(UnavailableError, match=words) as caught:
            await markets.get_position(address=ACCOUNT)
        assert "node-key" not in str(caught.value)


async def test_yields_are_filtered_from_one_download(markets, sources):
    async def ids(**filters):
        return [pool.id for pool in (await markets.find_yields(**filters)).pools]

    assert await ids() == ["lend", "bridged", "farm"]
    assert await ids(order=pb.POOL_ORDER_APY, limit=2) == ["farm", "bridged"]
    assert await ids(symbol="usdc") == ["lend", "farm"]
    assert await ids(chain="BASE") == await ids(project="Farm") == ["farm"]
    assert await ids(stablecoins=True, min_tvl="10000000") == ["lend"]
    assert len(sources.asked) == 1
    one = await markets.find_yields(pool="lend", history_days=2)
    assert (one.pools[0].tvl, one.pools[0].apy_mean_30d) == ("2000000000", 3.5)
    assert not one.pools[0].HasField("apy_reward")
    assert [(day.tvl, day.apy) for day in one.history] == [("2", 1), ("3", 1.5)]
    with pytest.raises(NotFoundError):
        await markets.find_yields(pool="../x")


async def test_a_min_tvl_that_is_no_decimal_is_refused_before_any_download(markets, sources):
    for wrong in ("lots", "-1", "1e6", "NaN", "inf", "5,000", "5.", "$5", "\u0663"):
        with pytest.raises(InvalidArgumentError, match=re.escape(repr(wrong))) as caught:
            await markets.find_yields(min_tvl=wrong)
        assert caught.value.field == "min_tvl"
    assert not sources.asked
    assert (await markets.find_yields(min_tvl="50000")).matches == 3
    assert (await markets.find_yields(min_tvl="50000.01")).matches == 2


async def test_odd_rows_cost_only_themselves_and_unknowns_arent_taken_for_safe(markets, sources):
    bare = dict.fromkeys(POOLS[0]) | {
        "pool": "bare",
        "chain": "c",
        "project": "p",
        "symbol": "S\x1b",
    }
    sources.faults = {"yields": [json.dumps({"data": [None, {"pool": 1}, bare]}).encode()]}
    assert [pool.symbol for pool in (await markets.find_yields()).pools] == ["S"]
    scored = await markets.score_risk(pool="bare")
    assert (scored.score, {factor.observed for factor in scored.factors}) == (50, {"unknown"})


async def test_a_list_with_no_readable_row_isnt_taken_for_an_empty_one(markets, sources):
    sources.faults = {"yields": [b'{"data": [{"id": "renamed"}]}']}
    with pytest.raises(UnavailableError, match="documented form"):
        await markets.find_yields()


async def test_a_risk_score_is_the_sum_of_its_factors_or_a_loans_health(markets):
    sound, wild = [await markets.score_risk(pool=id) for id in ("lend", "farm")]
    assert (sound.score, len(sound.sources), len(wild.sources)) == (0, 2, 1)
    assert sum(factor.weight for factor in wild.factors) == pytest.approx(1)
    assert wild.score == pytest.approx(100 - 15 / 2, abs=0.5)
    assert "heuristic" in wild.caveat
    loan = await markets.score_risk(pool="lend", address=ACCOUNT, aave_pool=AAVE)
    assert (loan.score, loan.factors[-1].observed) == (90, "the health factor is 1.100")
    for wrong in ({}, {"address": ACCOUNT}, {"address": ACCOUNT, "aave_pool": USDC}):
        with pytest.raises(InvalidArgumentError):
            await markets.score_risk(**wrong)


async def test_requests_and_stand_ins_follow_the_providers_openapi_documents(markets, sources):
    require((folder := SHARED_DATA / "markets").is_dir(), "the data set markets")
    llama, gecko = (
        json.loads((folder / f"{n}.json").read_bytes())
        for n in ("defillama-openapi-free", "coingecko-demo-api")
    )
    await markets.get_prices(assets=["bitcoin", "rare", f"bsc:{USDC}"])
    await markets.find_yields(pool="lend", history_days=1)
    await markets.score_risk(pool="lend")
    assert len(sources.asked) == 6
    for url, query, _, body in sources.asked:
        _, source, path = url.split("/", 2)
        document = gecko if source == "gecko" else llama
        fitting = [
            t for t in document["paths"] if re.fullmatch(re.sub("{.*?}", "[^/]+", t), f"/{path}")
        ]
        # Only the host tells a pool's chart from a coin's.
        hosts = {
            t: document["paths"][t]["get"].get("servers", document["servers"])[0]["url"]
            for t in fitting
        }
        default = getattr(
            Settings, "coingecko_url" if source == "gecko" else f"defillama_{source}_url"
        )
        (operation,) = (document["paths"][t]["get"] for t in fitting if hosts[t] == default)
        known = {p["name"]: p for p in operation.get("parameters", []) if p["in"] == "query"}
        assert {name for name, p in known.items() if p["required"]} <= query.keys() <= known.keys()
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": document.get("components", {})}).validate(body)


async def test_an_mcp_client_gets_four_read_only_tools(settings, environ):
    command = StdioServerParameters(command=FERRUM, args=["mcp", "markets"], env=environ)
    async with Client(command) as client:
        tools = (await client.list_tools()).tools
        result = await client.call_tool("market_price", {"assets": ["bitcoin"]})
    assert [tool.annotations.read_only_hint for tool in tools] == [True] * 4
    assert result.structured_content["prices"][0]["as_of"] == "2023-11-14T22:13:20Z"
