// The log that the reporters append to, in the form that the Python reporter writes.
const fs = require("node:fs");
const path = require("node:path");
const { fileURLToPath } = require("node:url");
const { stripVTControlCharacters } = require("node:util");

const MAX_MESSAGE = 500;
const MAX_DETAIL = 3000;
const DETAILED_RESULTS = 500;
const FOREIGN_FRAME = /^\s+at .*(node:|node_modules\/|<anonymous>\)$)/;

const top = process.env.FERRUM_TOP;
// Bound now, because a test may have replaced either by the time that it is reported.
const [append, encode] = [fs.appendFileSync, JSON.stringify];

function relative(file) {
  return path.relative(top, file.startsWith("file:") ? fileURLToPath(file) : path.resolve(file));
}

function tidy(text) {
  const lines = stripVTControlCharacters(String(text)).split("\n");
  const own = lines.filter((line) => !FOREIGN_FRAME.test(line)).join("\n");
  return own.replaceAll(`file://${top}/`, "").replaceAll(`${top}/`, "").trim();
}

class Log {
  #uses = new Map();
  #details = 0;

  constructor(framework) {
    this.#write({ event: "start", framework });
  }

  // With no names, the result is the file's. A name that a file repeats gets a number.
  result(file, names, outcome, { detail = "", message = detail, milliseconds = 0 } = {}) {
    let id = [relative(file), ...names].join("::");
    this.#uses.set(id, (this.#uses.get(id) ?? 0) + 1);
    if (names.length && this.#uses.get(id) > 1) id += ` #${this.#uses.get(id)}`;
    const words = tidy(message).split(/\n\s+at /)[0].replace(/\s+/g, " ");
    const detailed = detail && ++this.#details <= DETAILED_RESULTS;
    this.#write({
      event: "result",
      id,
      outcome,
      message: words.slice(0, MAX_MESSAGE),
      detail: detailed ? tidy(detail).slice(0, MAX_DETAIL) : "",
      seconds: (milliseconds ?? 0) / 1000,
    });
  }

  end() {
    this.#write({ event: "end" });
  }

  #write(event) {
    append(path.join(top, ".ferrum-node/events.jsonl"), `${encode(event)}\n`);
  }
}

// Anything can be thrown, and a stack needn't begin with its error's message.
function describe(error) {
  const message = String(error?.message ?? error);
  const stack = String(error?.stack ?? "");
  return { message, detail: stack.includes(message) ? stack : `${message}\n${stack}` };
}

module.exports = { Log, describe, relative };
