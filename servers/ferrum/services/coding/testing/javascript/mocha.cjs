// The reporter for Mocha.
const { Log, describe } = require("./events.cjs");

module.exports = function report(runner) {
  const log = new Log("mocha");
  const result = (test, outcome, why) => {
    const file = test.file ?? test.parent?.file ?? "package.json";
    const names = test.type === "test" ? test.titlePath() : [];
    log.result(file, names, outcome, { ...why, milliseconds: test.duration });
  };
  runner.on("pass", (test) => result(test, "passed"));
  runner.on("pending", (test) => result(test, "skipped", { message: "pending" }));
  runner.on("fail", (test, error) => {
    result(test, test.type === "test" ? "failed" : "error", describe(error));
  });
  runner.once("end", () => log.end());
};
