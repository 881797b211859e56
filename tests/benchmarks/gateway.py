"""The gateway's CPU for a request, beside nginx's and a plain proxy's. It needs nginx and wrk.

python -m tests.benchmarks.gateway    exits 1 if a target is missed
"""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median

import psutil

from tests.support import FERRUM

ROUNDS, SECONDS, OF_NGINX, OF_PLAIN = 3, 4, 20, 3
NGINX = """
daemon off; master_process off; pid {folder}/{port}.pid; error_log stderr; events {{}}
http {{
  access_log off; keepalive_requests 1000000;
  upstream site {{ server 127.0.0.1:{site}; keepalive 64; keepalive_requests 1000000; }}
  server {{ listen 127.0.0.1:{port}; location / {{ {action} }} }}
}}"""
PROXY = 'proxy_pass http://site; proxy_http_version 1.1; proxy_set_header Connection "";'
GATEWAY = """
listen = "127.0.0.1:{port}"
admin = "127.0.0.1:0"
keys.bench.secret = "key"
pools.site.upstreams = ["http://127.0.0.1:{site}"]
routes = [{{ pool = "site", keys = ["bench"], rate = "1000000/s", max_body = "1MB" }}]
"""


def plain_proxy(port, site):
    """As Starlette's and httpx2's manuals would have one written."""
    import httpx2
    import uvicorn
    from starlette.applications import Starlette
    from starlette.background import BackgroundTask
    from starlette.responses import StreamingResponse
    from starlette.routing import Route

    client = httpx2.AsyncClient(base_url=f"http://127.0.0.1:{site}", trust_env=False)

    async def forward(request):
        onward = client.build_request(
            request.method,
            request.url.path,
            headers=request.headers.raw,
            content=await request.body(),
        )
        reply = await client.send(onward, stream=True)
        return StreamingResponse(
            reply.aiter_raw(),
            reply.status_code,
            reply.headers,
            background=BackgroundTask(reply.aclose),
        )

    uvicorn.run(
        Starlette(routes=[Route("/{path:path}", forward)]), port=int(port), log_level="error"
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running(command, port, folder):
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, env=os.environ | {"FERRUM_HOME": str(folder)}
    ) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield psutil.Process(process.pid), port
        finally:
            process.terminate()


def microseconds(process, port, seconds=SECONDS):
    before = sum(process.cpu_times()[:2])
    load = ["wrk", "-t1", "-c32", f"-d{seconds}", "-HX-API-Key: key", f"http://127.0.0.1:{port}/"]
    report = subprocess.run(load, capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in report, report
    return (
        (sum(process.cpu_times()[:2]) - before)
        / int(re.search(r"(\d+) requests in", report)[1])
        * 1e6
    )


def main(folder):
    site, *ports = (free_port() for _ in range(4))

    def nginx(port, action):
        (file := folder / f"{port}.conf").write_text(
            NGINX.format(folder=folder, port=port, site=site, action=action)
        )
        return ["nginx", "-e", "stderr", "-c", file]

    (file := folder / "gateway.toml").write_text(GATEWAY.format(port=ports[1], site=site))
    commands = {
        "nginx": nginx(ports[0], PROXY),
        "gateway": [FERRUM, "gateway", "--config", file],
        "plain": [sys.executable, "-m", __spec__.name, str(ports[2]), str(site)],
    }
    with ExitStack() as stack:
        stack.enter_context(running(nginx(site, f'return 200 "{"x" * 1024}";'), site, folder))
        proxies = [
            stack.enter_context(running(c, p, folder))
            for c, p in zip(commands.values(), ports, strict=True)
        ]
        for proxy in proxies:
            microseconds(*proxy, seconds=1)
        rounds = [[microseconds(*proxy) for proxy in proxies] for _ in range(ROUNDS)]
    for name, costs in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"{name:8} {median(costs):7.1f} µs of CPU for a request")
    dearer, cheaper = median(r[1] / r[0] for r in rounds), median(r[2] / r[1] for r in rounds)
    print(f"{dearer:.1f} times nginx (at most {OF_NGINX})")
    print(f"{cheaper:.1f} times cheaper than plain (at least {OF_PLAIN})")
    return dearer > OF_NGINX or cheaper < OF_PLAIN


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(plain_proxy(*sys.argv[1:]))
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
