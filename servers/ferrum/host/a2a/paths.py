"""Where A2A is served."""

CARD_PATH = "/.well-known/agent-card.json"
KEYS_PATH = "/.well-known/jwks.json"
JSON_RPC_PATH = "/a2a"
REST_PATH = "/a2a/rest"
GRPC_SERVICE = "lf.a2a.v1.A2AService"
