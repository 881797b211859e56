"""An account's holdings, read from an EVM node with calls that change nothing."""

import asyncio
import re
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, Field, TypeAdapter

from ferrum.api.markets.v1 import markets_pb2 as pb
from ferrum.client import InvalidArgumentError
from ferrum.services.markets.figures import scaled, tidy
from ferrum.services.markets.upstream import Upstream

T = TypeVar("T")

_FRESH_SECONDS = 10
_AT_ONCE = 4
_BALANCE_OF, _DECIMALS, _SYMBOL = "0x70a08231", "0x313ce567", "0x95d89b41"
_ASSET, _CONVERT_TO_ASSETS, _ACCOUNT_DATA = "0x38d52e0f", "0x07a2d13a", "0xbf92857c"
_REVERTED = 3
_WORD = 32


class _Error(BaseModel):
    code: int
    message: str = ""


class _Reply(BaseModel, Generic[T]):
    result: T | None = None
    error: _Error | None = None


class _Block(BaseModel):
    number: Annotated[str, Field(pattern="^0x[0-9a-fA-F]{1,15}$")]
    timestamp: Annotated[str, Field(pattern="^0x[0-9a-fA-F]{1,9}$")]


_BLOCK = TypeAdapter(_Reply[_Block])
_QUANTITY = TypeAdapter(_Reply[Annotated[str, Field(pattern="^0x[0-9a-fA-F]{1,64}$")]])
_DATA = TypeAdapter(_Reply[Annotated[str, Field(pattern="^0x([0-9a-fA-F]{2})*$")]])


class _ContractError(Exception):
    """The contract isn't of the kind that it was taken for."""


async def position(node: Upstream, request: pb.GetPositionRequest) -> pb.GetPositionResponse:
    account = _address(request.address, "address")
    tokens = tuple(_address(token, "tokens") for token in request.tokens)
    vaults = tuple(_address(vault, "vaults") for vault in request.vaults)
    pool = _address(request.aave_pool, "aave_pool") if request.aave_pool else ""
    reader = _Reader(node, account)
    key = (account, tokens, vaults, pool)
    answer = await node.cached(key, _FRESH_SECONDS, lambda: reader.read(tokens, vaults, pool))
    response = pb.GetPositionResponse(source=answer.source)
    response.MergeFrom(answer.value)
    return response


class _Reader:
    def __init__(self, node: Upstream, account: str) -> None:
        self._node, self._account, self._block = node, account, "latest"
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def read(
        self, tokens: tuple[str, ...], vaults: tuple[str, ...], pool: str
    ) -> pb.GetPositionResponse:
        block = await self._rpc(_BLOCK, "eth_getBlockByNumber", "latest", False)
        self._block = block.number
        wei = await self._rpc(_QUANTITY, "eth_getBalance", self._account, self._block)
        response = pb.GetPositionResponse(
            block=int(block.number, 16), balance=scaled(int(wei, 16), 18)
        )
        response.as_of.FromSeconds(int(block.timestamp, 16))
        held = [self._holding(token, is_vault=False) for token in tokens]
        held += [self._holding(vault, is_vault=True) for vault in vaults]
        for holding in await asyncio.gather(*held, return_exceptions=True):
            if isinstance(holding, BaseException):
                raise holding
            response.holdings.append(holding)
        if pool:
            response.loan.CopyFrom(await self._loan(pool))
        return response

    async def _holding(self, contract: str, *, is_vault: bool) -> pb.Holding:
        holding = pb.Holding(contract=contract)
        try:
            (units,) = await self._words(contract, _BALANCE_OF, int(self._account, 16))
            holding.balance = scaled(units, await self._decimals(contract))
            holding.symbol = await self._symbol(contract)
            if is_vault:
                holding.asset = f"0x{(await self._words(contract, _ASSET))[0] % 2**160:040x}"
                (assets,) = await self._words(contract, _CONVERT_TO_ASSETS, units)
                holding.asset_balance = scaled(assets, await self._decimals(holding.asset))
        except _ContractError as error:
            holding.problem = f"it is no ERC-{4626 if is_vault else 20} contract: {error}"
        return holding

    async def _loan(self, pool: str) -> pb.Loan:
        try:
            words = await self._words(pool, _ACCOUNT_DATA, int(self._account, 16), count=6)
        except _ContractError as error:
            return pb.Loan(problem=f"it is no Aave v3 Pool contract: {error}")
        collateral, debt, available, threshold, loan_to_value, health = words
        return pb.Loan(
            collateral=scaled(collateral, 8),
            debt=scaled(debt, 8),
            available=scaled(available, 8),
            liquidation_threshold=threshold / 10_000,
            loan_to_value=loan_to_value / 10_000,
            health_factor=health / 10**18 if debt else None,
        )

    async def _decimals(self, contract: str) -> int:
        if (decimals := (await self._words(contract, _DECIMALS))[0]) > 255:
            raise _ContractError("its decimals are no byte")
        return decimals

    async def _symbol(self, contract: str) -> str:
        """ERC-20 makes it optional, and old tokens give one padded word in place of a string."""
        try:
            data = await self._call(contract, _SYMBOL)
        except _ContractError:
            return ""
        if len(data) > _WORD:
            start = int.from_bytes(data[:_WORD]) + _WORD
            data = data[start:][: int.from_bytes(data[start - _WORD : start])]
        return tidy(data.decode(errors="replace"))

    async def _words(
        self, contract: str, selector: str, *arguments: int, count: int = 1
    ) -> list[int]:
        data = await self._call(contract, selector + "".join(f"{one:064x}" for one in arguments))
        if len(data) < count * _WORD:
            raise _ContractError("its answer is too short" if data else "nothing answers there")
        return [int.from_bytes(data[at * _WORD :][:_WORD]) for at in range(count)]

    async def _call(self, contract: str, data: str) -> bytes:
        result = await self._rpc(_DATA, "eth_call", {"to": contract, "data": data}, self._block)
        return bytes.fromhex(result[2:])

    async def _rpc(self, shape: TypeAdapter[_Reply[T]], method: str, *params: Any) -> T:
        async with self._turns:
            call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            reply = await self._node.ask("", shape, json=call)
        error = reply.error
        # A revert without data has another code on some nodes.
        if (
            error
            and method == "eth_call"
            and (error.code == _REVERTED or "revert" in error.message)
        ):
            raise _ContractError("the call reverted")
        if reply.result is None:
            said = f"the error {error.code}, {tidy(error.message)!r}" if error else "no result"
            raise self._node.failure(f"answered {method} with {said}")
        return reply.result


def _address(text: str, field: str) -> str:
    if not re.fullmatch("0x[0-9a-f]{40}", address := text.strip().lower()):
        message = f"{text!r} is no address; give 0x and 40 hex digits, and not an ENS name"
        raise InvalidArgumentError(message, field=field)
    return address
