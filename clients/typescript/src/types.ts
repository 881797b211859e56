/** What limits one call. */
export interface CallOptions {
  /** Fail with DEADLINE_EXCEEDED after this long. For a stream, it covers all of it. */
  timeoutMs?: number;
  /** Fail with DEADLINE_EXCEEDED at this time. */
  deadline?: Date;
  /** Cancels the call and its work. The call then fails with the signal's reason. */
  signal?: AbortSignal;
}

/** Free-form data. A whole number arrives as a bigint only if a number can't hold it exactly. */
export type Value =
  | null
  | boolean
  | number
  | bigint
  | string
  | readonly Value[]
  | { readonly [name: string]: Value };
