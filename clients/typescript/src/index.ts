import { Channel } from "./channel.js";
import { serverName, services } from "./contract.js";
import type { Servers } from "./generated/index.js";
import type { CallOptions } from "./types.js";

export * from "./errors.js";
export type * from "./generated/index.js";
export type * from "./types.js";

export interface ConnectOptions {
  /** HOST:PORT, or grpcs://HOST:PORT for TLS. By default 127.0.0.1:7431. */
  address?: string;
  /** From `ferrum token create NAME`. By default the variable FERRUM_TOKEN. */
  token?: string;
  /** A PEM file of the certificates to trust, in place of Node's. By default FERRUM_CA_FILE. */
  caFile?: string;
}

/** Every server as a property, and every RPC as a method. A failed call throws a FerrumError. */
export interface Ferrum extends Servers {
  /** Drop the connection. An idle one doesn't keep the process alive. */
  close(): void;
}

/** A client of `ferrum serve`. It connects on the first call, and again after a break. */
export function connect(options: ConnectOptions = {}): Ferrum {
  const { address = "127.0.0.1:7431", token = process.env.FERRUM_TOKEN ?? "", caFile } = options;
  const channel = new Channel(address, token.trim(), caFile);
  const servers = services.map((service) => {
    const methods = service.methods.map((method) => {
      const kind = method.methodKind === "unary" ? "unary" : "stream";
      const call = (request: unknown, limits?: CallOptions) =>
        channel[kind](method, request, limits);
      return [method.localName, call];
    });
    return [serverName(service), Object.fromEntries(methods)];
  });
  return { ...Object.fromEntries(servers), close: () => channel.close() };
}
