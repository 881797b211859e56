// The reporter for Vitest. Before version 3 it calls onFinished, and since then the other two.
import events from "./events.cjs";

export default class {
  #log = new events.Log("vitest");
  #reported = new Set();
  #ended = false;

  onTestModuleEnd(module) {
    this.#reportFile(module.task);
  }

  onTestRunEnd(modules) {
    this.onFinished(modules.map((module) => module.task));
  }

  onFinished(files = []) {
    for (const file of files) this.#reportFile(file);
    if (!this.#ended) this.#log.end();
    this.#ended = true;
  }

  #reportFile(file) {
    if (!this.#reported.has(file.id)) this.#report(file.filepath, file, []);
    this.#reported.add(file.id);
  }

  #report(file, task, names) {
    const { state, errors, duration, note } = task.result ?? {};
    const why = { ...(errors?.length && events.describe(errors[0])), milliseconds: duration };
    if (task.tasks) {
      if (errors?.length) this.#log.result(file, [], "error", why);
      for (const inner of task.tasks) this.#report(file, inner, [...names, inner.name]);
    } else if (state === "fail") {
      this.#log.result(file, names, "failed", why);
    } else if (state === "pass" && !task.fails) {
      this.#log.result(file, names, "passed", { milliseconds: duration });
    } else {
      const message = task.fails ? "expected to fail" : (note ?? "skipped");
      this.#log.result(file, names, "skipped", { message });
    }
  }
}
