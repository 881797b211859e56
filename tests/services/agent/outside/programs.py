"""A user who has the real agents, set up to talk to a loopback model and to nothing else."""

import os
import socketserver
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.support import PROGRAMS, require_installed, write_files

KEY = "key-of-the-user"
MODELS = {"claude": "claude-sonnet-4-6", "codex": "gpt-5", "mini": "openai/gpt-5"}
CODEX_SETTINGS = """
model_provider = "mock"
analytics.enabled = false
feedback.enabled = false

[model_providers.mock]
name = "Mock"
base_url = "{url}/v1"
env_key = "CODEX_API_KEY"
request_max_retries = 0
stream_max_retries = 0

[mcp_servers.needed]
command = "no-such-server"
required = true
"""


def set_up(name, environ, url):
    require_installed(name)
    environ["PATH"] = f"{PROGRAMS}{os.pathsep}{environ['PATH']}"
    if name == "claude":
        environ |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}
        environ |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_MAX_RETRIES": "0"}
    elif name == "codex":
        write_files(environ["HOME"], {".codex/config.toml": CODEX_SETTINGS.format(url=url)})
        environ["CODEX_API_KEY"] = KEY
    else:
        saved = f"OPENAI_API_KEY='{KEY}'\nMSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT=1\n"
        write_files(Path(environ["XDG_CONFIG_HOME"]), {"mini-swe-agent/.env": saved})
        environ |= {"OPENAI_BASE_URL": f"{url}/v1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


@contextmanager
def dead_end(environ):
    """A proxy for all but loopback. It passes nothing on, and lists what it was asked for."""
    asked = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline().decode())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_address[1]}"
        environ |= {"HTTPS_PROXY": address, "HTTP_PROXY": address, "NO_PROXY": "127.0.0.1"}
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield asked
        finally:
            server.shutdown()
