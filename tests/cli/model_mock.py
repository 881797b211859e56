"""A loopback model that calls one tool and then repeats its result, for Claude Code and Codex."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.anthropic_mock import events


@contextmanager
def tool_caller(tool, arguments):
    """The model's URL. It calls `tool` of the server ferrum, if the client offers it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            reply = _responses if self.path.startswith("/v1/responses") else _messages
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for event in reply(body, tool, json.dumps(arguments)):
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def _messages(body, tool, arguments):
    contents = [m["content"] for m in body["messages"] if isinstance(m["content"], list)]
    results = {b.get("tool_use_id"): b.get("content") for content in contents for b in content}
    offered, name = [t["name"] for t in body.get("tools", [])], f"mcp__ferrum__{tool}"
    if name in offered and "call" not in results:
        return _tool_use("call", name, arguments)
    # Claude Code offers a server's tools once the model has asked for them. Each search waits a
    # little for a server that is still starting.
    if "ToolSearch" in offered and "call" not in results and len(results) < 12:
        query = json.dumps({"query": f"select:{name}"})
        return _tool_use(f"search_{len(results)}", "ToolSearch", query)
    return events(json.dumps(results))


def _tool_use(id, name, arguments):
    start, block, delta, _, *end = events("", stop_reason="tool_use")
    start["message"]["id"] = f"message_{id}"
    block["content_block"] = {"type": "tool_use", "id": id, "name": name, "input": {}}
    delta["delta"] = {"type": "input_json_delta", "partial_json": arguments}
    return [start, block, delta, *end]


def _responses(body, tool, arguments):
    outputs = [item["output"] for item in body["input"] if item["type"] == "function_call_output"]
    offered = [
        (t.get("name"), inner["name"]) for t in body["tools"] for inner in t.get("tools", [])
    ]
    if not outputs and ("mcp__ferrum", tool) in offered:
        call = {"namespace": "mcp__ferrum", "name": tool, "arguments": arguments}
        item = {"type": "function_call", "call_id": "call_1", **call}
    else:
        text = json.dumps(outputs) if outputs else f"{tool} is not among {offered}"
        content = [{"type": "output_text", "text": text}]
        item = {"type": "message", "role": "assistant", "content": content}
    return [
        {"type": "response.created", "response": {"id": "response_1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "response_1"}},
    ]
