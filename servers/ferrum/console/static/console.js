// Local times, and live pages. Without it the console still works, and you reload by hand.
"use strict";

const TIME = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
let stream, drawing, stale;

function localise(root) {
  for (const time of root.querySelectorAll("time")) time.textContent = TIME.format(new Date(time.dateTime));
}

// What is being typed or selected must not be swept away.
function inUse(main) {
  const fields = [...main.querySelectorAll("textarea, input:not([type=hidden])")];
  const typed = fields.some((field) => field === document.activeElement || (field.type !== "checkbox" && field.value !== field.defaultValue));
  return typed || !getSelection().isCollapsed;
}

async function redraw() {
  stale = true;
  if (drawing) return;
  drawing = true;
  try {
    while (stale) {
      if (inUse(document.querySelector("main"))) {
        await new Promise((resume) => setTimeout(resume, 1000));
        continue;
      }
      stale = false;
      const response = await fetch(location.href);
      if (response.status === 401) return location.reload();
      if (response.ok) swap(new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main"));
    }
  } finally {
    drawing = false;
  }
}

function swap(fresh) {
  const main = document.querySelector("main");
  if (inUse(main)) return void (stale = true);
  for (const old of main.querySelectorAll("details[id]")) fresh.querySelector(`#${old.id}`)?.toggleAttribute("open", old.open);
  localise(fresh);
  const bare = (root) => root.innerHTML.replace(/name="request_id" value="\w*"/, "");
  if (bare(fresh) === bare(main)) return;
  const focusable = () => [...main.querySelectorAll("a, button, summary, [tabindex]")];
  const focused = document.activeElement;
  const held = main.contains(focused);
  main.replaceChildren(...fresh.childNodes);
  // By what it is, and not by its place: Enter must not come to mean another button.
  if (held) focusable().find((one) => one.isEqualNode(focused))?.focus({ preventScroll: true });
}

// A browser has six connections to a server, so a tab that is hidden gives its own back.
function listen() {
  const address = document.querySelector("main").dataset.live;
  stream?.close();
  if (!address || document.hidden) return;
  stream = new EventSource(address);
  stream.onmessage = redraw;
  stream.onerror = () => stream.readyState === EventSource.CLOSED && redraw();
}

localise(document);
listen();
document.addEventListener("visibilitychange", listen);
