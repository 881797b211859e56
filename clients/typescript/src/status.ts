// gRPC's failures as FerrumError.

import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { type ServiceError, status } from "@grpc/grpc-js";

import { type ErrorDetails, FerrumError, type Status } from "./errors.js";

export function failure(error: ServiceError, address: string): FerrumError {
  const name = (status[error.code] ?? "UNKNOWN") as Status;
  const [sent] = error.metadata.get("grpc-status-details-bin");
  if (sent instanceof Uint8Array) return new FerrumError(name, error.details, details(sent));
  const advice = `can't reach Ferrum at ${address}; is \`ferrum serve\` running there? `;
  return new FerrumError(name, (name === "UNAVAILABLE" ? advice : "") + error.details);
}

/** Reads a google.rpc.Status. The numbers are those of its fields, and of its details' fields. */
function details(bytes: Uint8Array): ErrorDetails {
  const found: ErrorDetails = { fieldViolations: [] };
  for (const any of new Fields(bytes).messages(3)) {
    const type = any.text(1).split("/").at(-1);
    if (type === "google.rpc.ErrorInfo") {
      for (const info of any.messages(2)) {
        const metadata = Object.fromEntries(info.messages(3).map((e) => [e.text(1), e.text(2)]));
        found.info = { reason: info.text(1), domain: info.text(2), metadata };
      }
    } else if (type === "google.rpc.BadRequest") {
      for (const wrong of any.messages(2).flatMap((request) => request.messages(1))) {
        found.fieldViolations.push({ field: wrong.text(1), description: wrong.text(2) });
      }
    }
  }
  return found;
}

/** The strings and messages within a message, by field number. */
class Fields {
  private readonly found: Record<number, Uint8Array[]> = {};

  constructor(bytes: Uint8Array) {
    const reader = new BinaryReader(bytes);
    while (reader.pos < reader.len) {
      const [number, type] = reader.tag();
      if (type === WireType.LengthDelimited) (this.found[number] ??= []).push(reader.bytes());
      else reader.skip(type, number);
    }
  }

  text(number: number): string {
    return new TextDecoder().decode(this.found[number]?.at(-1));
  }

  messages(number: number): Fields[] {
    return (this.found[number] ?? []).map((bytes) => new Fields(bytes));
  }
}
