// The reporter for `node --test`.
const { Log, describe, relative } = require("./events.cjs");

const TEST_FILE = /(^|\/)(test-[^/]*|[^/]*[-_.](test|spec)|test)\.[cm]?[jt]s$/;

// Node reports a file as a test if it crashed, or if no test ran in it.
function reportFile(log, { file, details }, errors) {
  if (details.error) {
    const detail = errors || details.error.message;
    const message = detail.match(/^\w*Error\b.*/m)?.[0] ?? detail;
    log.result(file, [], "error", { message, detail });
  } else if (TEST_FILE.test(file)) {
    log.result(file, [], "error", { message: "no test ran in this file" });
  }
}

function reportTest(log, test, names) {
  const { error, type, duration_ms: milliseconds } = test.details;
  const why = { ...(error && describe(error.cause ?? error)), milliseconds };
  const excuse = test.skip ?? test.todo;
  if (excuse !== undefined && excuse !== false) {
    const message = typeof excuse === "string" ? excuse : test.skip ? "skipped" : "todo";
    if (type !== "suite") log.result(test.file, names, "skipped", { message });
  } else if (type !== "suite") {
    log.result(test.file, names, error ? "failed" : "passed", why);
  } else if (error && !["subtestsFailed", "cancelledByParent"].includes(error.failureType)) {
    log.result(test.file, [], "error", why);
  }
}

module.exports = async function* report(events) {
  const log = new Log("node");
  const [names, errors] = [[], new Map()];
  for await (const { type, data } of events) {
    if (type === "test:start") {
      names[data.nesting] = data.name;
    } else if (type === "test:stderr") {
      const file = relative(data.file);
      errors.set(file, `${errors.get(file) ?? ""}${data.message.trimEnd()}\n`.slice(-10000));
    } else if (type === "test:pass" || type === "test:fail") {
      const test = { ...data, file: data.file ?? process.argv[1] ?? data.name };
      if (!test.nesting && relative(test.name.replace(/^file:/, "")) === relative(test.file)) {
        reportFile(log, test, errors.get(relative(test.file)));
      } else {
        reportTest(log, test, [...names.slice(0, test.nesting), test.name]);
      }
    }
  }
  log.end();
};
