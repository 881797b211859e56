// Loaded first by every Node.js process of a test command. It gives a test runner Ferrum's reporter.
const path = require("node:path");
const { targets } = require("./request.json");

const files = [...new Set(targets.map((target) => target.split("::")[0]))];
const places = files.map((file) => path.resolve(process.env.FERRUM_TOP ?? "", file));
const kit = (name) => path.join(__dirname, name);
const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

// It may match more than was asked for, and those results are dropped later.
function titles(option) {
  if (!targets.length || !targets.every((target) => target.includes("::"))) return [];
  const names = targets.map((target) => target.replace(/ #\d+$/, "").split("::").slice(1));
  return [`${option}=${names.map((parts) => parts.map(escaped).join(".{0,3}")).join("|")}`];
}

const RUNNERS = [
  {
    program: /\/(\.bin\/jest|jest(-cli)?\/bin\/jest(\.js)?|react-scripts\/scripts\/test(\.js)?)$/,
    dropped: /^--(coverage|collectCoverage|watch|watchAll|ci|passWithNoTests)(=|$)/,
    added: () => [
      ...["--reporters=default", `--reporters=${kit("jest.cjs")}`, ...titles("--testNamePattern")],
      ...["--ci", "--coverage=false", "--watchAll=false", "--passWithNoTests"],
      ...places.map((place) => `^${escaped(place)}(/|$)`),
    ],
  },
  {
    program: /\/(\.bin\/vitest|vitest\/vitest\.mjs)$/,
    dropped: /^--(coverage|coverage\.enabled|watch|ui|run|passWithNoTests)(=|$)/,
    added: () => [
      ...places,
      ...["--reporter=default", `--reporter=${kit("vitest.mjs")}`, ...titles("--testNamePattern")],
      ...["--run", "--coverage.enabled=false", "--passWithNoTests"],
    ],
  },
  {
    program: /\/(\.bin|mocha\/bin)\/_?mocha(\.js)?$/,
    dropped: /^(--(watch|bail)|-[wb])$/,
    added: () => [`--reporter=${kit("mocha.cjs")}`, ...titles("--grep")],
  },
];

// What the tests themselves start is none of Ferrum's business.
function stepAside() {
  const { env } = process;
  env.NODE_OPTIONS = env.NODE_OPTIONS?.replace(env.FERRUM_OPTIONS, "").trim() ?? "";
  env.PATH = env.PATH?.replace(`${kit("bin")}:`, "") ?? "";
}

// Node takes a file that calls process.exit(0) for a success, and forgets its remaining tests.
function guardExit() {
  let complete = process.execArgv.includes("--test-force-exit");
  process.on("beforeExit", () => {
    complete = true;
  });
  process.on("exit", (code) => {
    if (complete || code) return;
    console.error("Error: the process exited before its tests had ended");
    process.exitCode = 1;
  });
}

if (require("node:worker_threads").isMainThread) {
  const program = process.argv[1] ?? "";
  const runner = RUNNERS.find((one) => one.program.test(program));
  if (runner) {
    stepAside();
    const own = process.argv.splice(2).filter((word) => !runner.dropped.test(word));
    process.argv.push(...own, ...runner.added());
  } else if (process.env.NODE_TEST_CONTEXT) {
    const file = `${path.resolve(program)}/`;
    if (places.length && !places.some((place) => file.startsWith(`${place}/`))) process.exit(0);
    stepAside();
    guardExit();
  }
}
