"""Loopback stand-ins for DefiLlama, CoinGecko and an EVM node."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

ACCOUNT, USDC, OLD_TOKEN, VAULT, AAVE, NOBODY = ("0x" + digit * 40 for digit in "abcdef")
UPDATED = 1_700_000_000
BLOCK = "0x10"


def pool(id, symbol, tvl, apy, **more):
    usual = {"chain": "Ethereum", "project": "lender", "stablecoin": False, "ilRisk": "no"}
    usual |= {"apyReward": None, "sigma": 0, "count": 900, "outlier": False, "apyMean30d": 3.5}
    return usual | {"pool": id, "symbol": symbol, "tvlUsd": tvl, "apy": apy} | more


POOLS = [
    pool(
        "farm",
        "USDC-MEME",
        50_000,
        400,
        apyReward=400,
        project="farm",
        chain="Base",
        ilRisk="yes",
        sigma=3,
        count=0,
        outlier=True,
    ),
    pool("lend", "USDC", 2e9, 4.0, stablecoin=True),
    pool("bridged", "USDC.E", 3e6, 6.0, stablecoin=True),
]
COINS = {
    "coingecko:bitcoin": {
        "price": 76975.1,
        "symbol": "BTC",
        "timestamp": UPDATED,
        "confidence": 0.99,
    },
    f"ethereum:{USDC}": {"price": 1.2e-9, "symbol": "TINY", "timestamp": UPDATED, "decimals": 6},
}
QUOTES = {"bitcoin": {"usd": 77000, "eur": 70000}, "rare": {"usd": 2}, USDC: {"usd": 1}}


def words(*numbers):
    return "0x" + "".join(f"{number:064x}" for number in numbers)


def padded(text):
    return text.encode().ljust(32, b"\0").hex()


HOLDER = f"{int(ACCOUNT, 16):064x}"
CONTRACTS = {
    USDC: {
        "70a08231" + HOLDER: words(1_500_000),
        "313ce567": words(6),
        "95d89b41": words(32, 4) + padded("USDC"),
    },
    OLD_TOKEN: {
        "70a08231" + HOLDER: words(2**256 - 1),
        "313ce567": words(18),
        "95d89b41": "0x" + padded("OLD"),
    },
    VAULT: {
        "70a08231" + HOLDER: words(2 * 10**18),
        "313ce567": words(18),
        "38d52e0f": words(int(USDC, 16)),
        f"07a2d13a{2 * 10**18:064x}": words(2_100_000),
    },
    AAVE: {"bf92857c" + HOLDER: words(1000 * 10**8, 750 * 10**8, 0, 8250, 8000, 11 * 10**17)},
}


def node(call):
    match call["method"], call["params"]:
        case "eth_getBlockByNumber", ["latest", False]:
            return {"result": {"number": BLOCK, "timestamp": hex(UPDATED)}}
        case "eth_getBalance", [_, block] if block == BLOCK:
            return {"result": hex(10**18 + 1)}
        case "eth_call", [{"to": to, "data": data}, block] if block == BLOCK:
            result = CONTRACTS[to].get(data[2:]) if to in CONTRACTS else "0x"
            return (
                {"result": result}
                if result
                else {"error": {"code": 3, "message": "execution reverted"}}
            )
    return {"error": {"code": -32601, "message": "no such method"}}


def answer(path, query):
    """None is a 404."""
    match path.split("/")[1:]:
        case ["coins", "prices", "current", keys]:
            return {"coins": {key: COINS[key] for key in keys.split(",") if key in COINS}}
        case ["gecko", "simple", "price"] | [
            "gecko",
            "simple",
            "token_price",
            "binance-smart-chain",
        ]:
            names, currency = (
                (query.get("ids") or query["contract_addresses"]).split(","),
                query["vs_currencies"],
            )
            return {
                n: {currency: QUOTES[n][currency], "last_updated_at": UPDATED}
                for n in names
                if n in QUOTES
            }
        case ["yields", "pools"]:
            return {"status": "success", "data": POOLS}
        case ["yields", "chart", "lend"]:
            days = [
                {"timestamp": f"2024-01-0{day}T00:00:00.000Z", "tvlUsd": day, "apy": day / 2}
                for day in (1, 2, 3)
            ]
            return {"status": "success", "data": days}
        case ["api", "tvl", "lender"]:
            return 5e9
    return None


class Sources(ThreadingHTTPServer):
    """`faults` has, by the first segment of a path, the replies to give before the usual ones:
    a status with its headers, bytes, or an event to wait for."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.asked, self.faults = [], {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def variables(self):
        urls = {
            f"FERRUM_DEFILLAMA_{n.upper()}_URL": f"http://{self.host}/{n}"
            for n in ("api", "coins", "yields")
        }
        return urls | {
            "FERRUM_COINGECKO_URL": f"http://{self.host}/gecko/",
            "FERRUM_COINGECKO_API_KEY": "gecko-key",
            "FERRUM_CHAIN_URLS": f"Ethereum=http://{self.host}/node/node-key",
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        self._reply(path, query, answer(path, query))

    def do_POST(self):
        call = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self._reply(self.path, call, {"jsonrpc": "2.0", "id": call["id"], **node(call)})

    def _reply(self, path, query, value):
        self.server.asked.append((path, query, self.headers["x-cg-demo-api-key"], value))
        status, headers, body = 404 if value is None else 200, {}, json.dumps(value).encode()
        match (self.server.faults.get(path.split("/")[1]) or [None]).pop(0):
            case bytes() as body:
                pass
            case threading.Event() as released:
                released.wait(30)
            case (status, headers):
                pass
        with suppress(ConnectionError):
            self.send_response(status)
            for name, header in headers.items():
                self.send_header(name, header)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
