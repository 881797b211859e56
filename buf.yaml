version: v2
modules:
  - path: proto
lint:
  use: [STANDARD, COMMENTS]
  ignore_only:
    # A reply is asked for in the same words, whole or streamed.
    RPC_REQUEST_RESPONSE_UNIQUE: [proto/ferrum/api/inference/v1/inference.proto]
    RPC_REQUEST_STANDARD_NAME: [proto/ferrum/api/inference/v1/inference.proto]
breaking:
  use: [FILE]
