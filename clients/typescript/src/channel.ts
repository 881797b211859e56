// Calls over @grpc/grpc-js, as promises and async iterables.

import { readFileSync } from "node:fs";
import { isIP } from "node:net";
import { PassThrough } from "node:stream";
import { checkServerIdentity } from "node:tls";

import type { DescMethod } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";

import { decode } from "./decode.js";
import { encode } from "./encode.js";
import { FerrumError } from "./errors.js";
import { failure } from "./status.js";
import type { CallOptions } from "./types.js";

const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;
const ADDRESS = /^(grpcs?:\/\/)?((?:[\w.-]+|\[[\da-f:.]+\]):\d+)\/?$/i;

export class Channel {
  readonly #address: string;
  readonly #client: grpc.Client;
  readonly #metadata = new grpc.Metadata();
  #closed = false;

  constructor(address: string, token: string, caFile: string | undefined) {
    const [, scheme, target] = ADDRESS.exec(address) ?? [];
    const tls = scheme?.toLowerCase() === "grpcs://";
    if (!target) throw wrong(`${address} is not HOST:PORT or grpcs://HOST:PORT`);
    if (caFile && !tls) throw wrong(`caFile is for TLS; use the address grpcs://${target}`);
    if (!/^[!-~]+$/.test(token)) {
      const problem = token ? "the token has characters that no token has" : "there is no token";
      const remedy = "pass one from `ferrum token create NAME`, or set FERRUM_TOKEN";
      throw new FerrumError("UNAUTHENTICATED", `${problem}; ${remedy}`);
    }
    const host = target.replace(/^\[|\]?:\d+$/g, "");
    const credentials = tls
      ? grpc.credentials.createSsl(authorities(caFile || process.env.FERRUM_CA_FILE), null, null, {
          checkServerIdentity: (_, certificate) => checkServerIdentity(host, certificate),
        })
      : grpc.credentials.createInsecure();
    this.#address = address;
    this.#metadata.set("authorization", `Bearer ${token}`);
    this.#client = new grpc.Client(`dns:${target}`, credentials, {
      "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
      "grpc.max_send_message_length": MAX_MESSAGE_BYTES,
      "grpc.enable_http_proxy": 0,
      "grpc.max_reconnect_backoff_ms": 1000,
      // Notices a machine that vanished during a long call.
      "grpc.keepalive_time_ms": 60_000,
      // grpc-js would send an IP address as TLS's server name, which newer versions of Node refuse.
      // The certificate is still checked against the address, above.
      ...(tls && isIP(host) ? { "grpc.ssl_target_name_override": "ferrum.invalid" } : {}),
    });
  }

  async unary(method: DescMethod, request: unknown, options: CallOptions = {}): Promise<unknown> {
    // On the wire, a unary call is a stream of one message. Its status comes after that message.
    const responses = [];
    for await (const response of this.stream(method, request, options)) responses.push(response);
    if (responses.length === 1) return responses[0];
    throw new FerrumError("INTERNAL", `${method.name} sent ${responses.length} responses`);
  }

  async *stream(method: DescMethod, request: unknown, options: CallOptions = {}) {
    const { signal, deadline = Infinity, timeoutMs = Infinity } = options;
    signal?.throwIfAborted();
    if (this.#closed) throw new FerrumError("FAILED_PRECONDITION", "this client is closed");
    const call = this.#client.makeServerStreamRequest(
      `/${method.parent.typeName}/${method.name}`,
      (bytes: Uint8Array) => Buffer.from(bytes),
      (bytes) => decode(method.output, new Uint8Array(bytes)),
      encode(method.input, request ?? {}),
      this.#metadata,
      { deadline: Math.min(+deadline, Date.now() + timeoutMs) },
    );
    // Iterating the call itself would throw on a failure before earlier messages were read.
    let failed: grpc.ServiceError | undefined;
    call.on("error", (error: grpc.ServiceError) => (failed = error));
    const cancel = () => call.cancel();
    signal?.addEventListener("abort", cancel);
    try {
      for await (const response of call.pipe(new PassThrough({ objectMode: true }))) {
        signal?.throwIfAborted();
        yield response;
      }
      signal?.throwIfAborted();
      if (failed) throw failure(failed, this.#address);
    } finally {
      signal?.removeEventListener("abort", cancel);
      cancel();
    }
  }

  close(): void {
    this.#closed = true;
    this.#client.close();
  }
}

function authorities(file: string | undefined): Buffer | null {
  if (!file) return null;
  let text: string;
  try {
    text = readFileSync(file, "utf8");
  } catch (error) {
    throw wrong(`can't read the certificates: ${(error as Error).message}`);
  }
  if (!text.includes("BEGIN CERTIFICATE")) throw wrong(`${file} holds no certificate in PEM`);
  return Buffer.from(text.trimStart()); // also drops a byte order mark
}

function wrong(problem: string): FerrumError {
  return new FerrumError("INVALID_ARGUMENT", problem);
}
