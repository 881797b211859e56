// The reporter for Jest.
const { Log } = require("./events.cjs");

module.exports = class {
  #log = new Log("jest");

  onTestResult(_, { testFilePath: file, testResults, testExecError, failureMessage }) {
    if (testExecError) {
      const detail = (failureMessage ?? testExecError.message).replace(/^.*suite failed to run/, "");
      this.#log.result(file, [], "error", { message: testExecError.message || detail, detail });
    }
    for (const test of testResults) {
      const names = [...test.ancestorTitles, test.title];
      if (test.status === "failed" || (test.status === "passed" && !test.failing)) {
        const why = { detail: test.failureMessages.join("\n"), milliseconds: test.duration };
        this.#log.result(file, names, test.status, why);
      } else {
        const message = test.failing ? "expected to fail" : test.status;
        this.#log.result(file, names, "skipped", { message });
      }
    }
  }

  onRunComplete() {
    this.#log.end();
  }
};
