// Run by test_typescript.py, against `ferrum serve` with TLS.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { promisify } from "node:util";

import * as grpc from "@grpc/grpc-js";
import { type coding, connect, FerrumError, type Status, type Value } from "ferrum-platform";

const { ADDRESS: address, WORKSPACE: workspace, STRANGER: stranger = "" } = process.env;
const ferrum = connect({ address });
const slow = { argv: ["sleep", "100"] };

async function failure(call: Promise<unknown>, status: Status): Promise<FerrumError> {
  const error = await call.catch((error: unknown) => error);
  assert.ok(error instanceof FerrumError, `${error} is no FerrumError`);
  assert.equal(error.status, status, error.message);
  return error;
}

async function read<T>(stream: AsyncIterable<T>, into: T[] = []): Promise<T[]> {
  for await (const message of stream) into.push(message);
  return into;
}

test("zero values are there, and unset optional fields are not", async () => {
  await ferrum.coding.writeFile({ path: "empty.txt", content: "" });
  const file: coding.ReadFileResponse = await ferrum.coding.readFile({ path: "empty.txt" });
  assert.equal(file.content, "");
  const job = await ferrum.runner.runCommand({ argv: ["true"] });
  assert.equal(job.status, "exited");
  assert.deepEqual([job.exitCode, job.stdoutDropped, job.changes], [0, 0n, []]);
  const missing = await ferrum.runner.runCommand({ argv: ["no-such-program"] });
  assert.deepEqual([missing.status, "exitCode" in missing], ["not_started", false]);
});

test("bytes, maps and enums cross, also past gRPC's default size", async () => {
  const data = new Uint8Array(5 << 20).fill(255);
  const job = await ferrum.runner.runCommand({
    argv: ["sh", "-c", 'cp in "$NAME"; echo oops >&2'],
    inputs: { in: data },
    environment: { NAME: "out" },
    artifacts: ["out"],
  });
  assert.deepEqual(job.artifacts[0]?.content, data);
  const { text } = await ferrum.runner.getJobOutput({ jobId: job.jobId, stream: "stderr" });
  assert.equal(text, "oops\n");
});

test("free-form data and times are plain values", async () => {
  const sent: Record<string, Value> = {
    scalars: [null, false, 0, -1.5, 1e300, "", "\ufeffé😀", 2 ** 53 - 1, 2n ** 53n + 1n],
    nested: { values: [[], {}, { least: -(2n ** 63n) }], constructor: 1, ["__proto__"]: 2 },
  };
  const before = Date.now();
  const { id } = await ferrum.memory.logEpisode({
    task: "t",
    toolCalls: [{ name: "n", arguments: sent }],
  });
  const { episode, toolCalls } = await ferrum.memory.getEpisode({ id });
  assert.deepEqual(toolCalls[0]?.arguments, sent);
  assert.ok(episode?.loggedAt && episode.loggedAt.getTime() >= before);
});

test("a stream follows a run to its end", async () => {
  const { runId } = await ferrum.agent.startRun();
  const run = (await read(ferrum.agent.watchRun({ runId }))).at(-1)?.run;
  assert.deepEqual([run?.status, run?.tasks[0]?.status], ["finished", "verified"]);
  await failure(read(ferrum.agent.watchRun({ runId: "none" })), "NOT_FOUND");
});

test("a stream loses no message to its error, and leaving it cancels it", async (t) => {
  const server = new grpc.Server();
  t.after(() => server.forceShutdown());
  const same = (bytes: Buffer) => bytes;
  const cancelled = new Promise((resolve) => {
    const pull = (call: grpc.ServerWritableStream<Buffer, Buffer>) => {
      for (let count = 0; count < 100; count++) call.write(Buffer.alloc(0));
      if (call.request.length) call.on("cancelled", resolve);
      else call.emit("error", { code: grpc.status.DATA_LOSS });
    };
    const path = "/ferrum.api.inference.v1.InferenceService/PullModel";
    server.register(path, pull, same, same, "serverStream");
  });
  const bind = promisify(server.bindAsync.bind(server));
  const port = await bind("127.0.0.1:0", grpc.ServerCredentials.createInsecure());
  const { inference } = connect({ address: `127.0.0.1:${port}` });
  const seen: unknown[] = [];
  await failure(read(inference.pullModel(), seen), "DATA_LOSS");
  assert.equal(seen.length, 100);
  for await (const _ of inference.pullModel({ model: "waits" })) break;
  await cancelled;
});

test("an error has its status, message and details", async () => {
  const missing = await failure(ferrum.coding.readFile({ path: "nöne" }), "NOT_FOUND");
  assert.match(missing.message, /nöne/);
  const { details } = await failure(ferrum.memory.listEpisodes({ limit: 0 }), "INVALID_ARGUMENT");
  assert.deepEqual([details.info?.domain, details.info?.reason], ["ferrum", "INVALID_ARGUMENT"]);
  assert.match(details.info?.metadata.trace_id ?? "", /^[\da-f]{32}$/);
  assert.equal(details.fieldViolations[0]?.field, "limit");
});

test("a deadline or a signal ends a call", async () => {
  await failure(ferrum.runner.runCommand(slow, { timeoutMs: 100 }), "DEADLINE_EXCEEDED");
  await failure(ferrum.runner.runCommand(slow, { deadline: new Date(0) }), "DEADLINE_EXCEEDED");
  const signal = AbortSignal.timeout(100);
  await assert.rejects(ferrum.runner.runCommand(slow, { signal }), { name: "TimeoutError" });
  await assert.rejects(ferrum.coding.writeFile({ path: "late", content: "" }, { signal }));
  assert.ok(!existsSync(`${workspace}/late`));
});

test("a wrong token, authority or address is refused", async () => {
  await failure(connect({ address, token: "wrong" }).coding.listDir(), "UNAUTHENTICATED");
  await failure(connect({ address, caFile: stranger }).coding.listDir(), "UNAVAILABLE");
  assert.throws(() => connect({ address, token: "" }), /ferrum token create/);
  assert.throws(() => connect({ address: "http://localhost:7430" }), /is not HOST:PORT/);
  assert.throws(() => connect({ address, caFile: "package.json" }), /no certificate/);
  const closed = connect({ address });
  closed.close();
  await failure(closed.coding.listDir(), "FAILED_PRECONDITION");
});

test("a trusted certificate for another name is refused", async (t) => {
  const server = new grpc.Server();
  t.after(() => server.forceShutdown());
  const pem = readFileSync(stranger);
  const tls = grpc.ServerCredentials.createSsl(null, [{ private_key: pem, cert_chain: pem }]);
  const port = await promisify(server.bindAsync.bind(server))("127.0.0.1:0", tls);
  const { coding } = connect({ address: `grpcs://127.0.0.1:${port}`, caFile: stranger });
  assert.match((await failure(coding.listDir(), "UNAVAILABLE")).message, /does not match/);
});

test("a wrong field fails in the compiler, and again at run time", async () => {
  const loop: Value[] = [];
  loop.push(loop);
  const log = (value: Value) =>
    ferrum.memory.logEpisode({ task: "t", toolCalls: [{ name: "n", arguments: { value } }] });
  const calls: [() => Promise<unknown>, RegExp][] = [
    // @ts-expect-error
    [() => ferrum.coding.readFile({ path: "a", limt: 1 }), /request.limt is unknown/],
    // @ts-expect-error
    [() => ferrum.coding.readFile({ path: 1 }), /request.path is wrong/],
    // @ts-expect-error
    [() => ferrum.coding.readFile({}), /path/],
    // @ts-expect-error
    [() => ferrum.runner.runCommand({ argv: "ls" }), /must be an array/],
    // @ts-expect-error
    [() => ferrum.runner.getJobOutput({ jobId: "a", stream: "out" }), /one of stdout, stderr/],
    // @ts-expect-error
    [() => log(new Date()), /must be a plain object/],
    [() => ferrum.coding.readFile({ path: "a", limit: 1.5 }), /request.limit is wrong/],
    [() => log(2n ** 63n), /out of range/],
    [() => log(NaN), /isn't JSON/],
    [() => log(loop), /nested more than 24/],
  ];
  for (const [call, message] of calls) {
    assert.match((await failure(call(), "INVALID_ARGUMENT")).message, message);
  }
});
