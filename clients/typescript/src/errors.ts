/** The name of a gRPC status. */
export type Status =
  | "CANCELLED"
  | "UNKNOWN"
  | "INVALID_ARGUMENT"
  | "DEADLINE_EXCEEDED"
  | "NOT_FOUND"
  | "ALREADY_EXISTS"
  | "PERMISSION_DENIED"
  | "RESOURCE_EXHAUSTED"
  | "FAILED_PRECONDITION"
  | "ABORTED"
  | "OUT_OF_RANGE"
  | "UNIMPLEMENTED"
  | "INTERNAL"
  | "UNAVAILABLE"
  | "DATA_LOSS"
  | "UNAUTHENTICATED";

/** What the server sent beside the message. An error that arose on this side has none of it. */
export interface ErrorDetails {
  /** From google.rpc.ErrorInfo. */
  info?: { reason: string; domain: string; metadata: Record<string, string> };
  /** From google.rpc.BadRequest: the wrong fields, named as in the protos. */
  fieldViolations: { field: string; description: string }[];
}

/** A call failed. The message names the cause and, where there is one, the remedy. */
export class FerrumError extends Error {
  override readonly name = "FerrumError";

  constructor(
    readonly status: Status,
    message: string,
    readonly details: ErrorDetails = { fieldViolations: [] },
  ) {
    super(message);
  }
}
