// Polling: one call at a time for each panel, and none while the page is hidden, paused or locked.

import { call, isLocked, whenUnlocked } from "./api.js";
import { SAMPLED_EVERY } from "./charts.js";
import { ROWS, showEvents, showNotice, showStatus, showTags, showTop } from "./panels.js";
import { byId, write } from "./view.js";

const main = document.querySelector("main");
let paused = false;

/** Returns a function that polls now. `slowdown` times the length of a call is the least rest after it. */
function poller({ path, every, slowdown, show, fail }) {
  let timer;
  let busy = false;
  return async function poll() {
    clearTimeout(timer);
    if (busy || paused || document.hidden || isLocked()) return;
    busy = true;
    const started = performance.now();
    await call(path).then(show).catch(fail);
    busy = false;
    const took = performance.now() - started;
    timer = setTimeout(poll, Math.max(every - took, took * slowdown));
  };
}

const table = (id, path, every, show) =>
  poller({ path, every, slowdown: 10, show, fail: (error) => showNotice(id, error.message, "bad") });

const tables = [
  table("events", "events", 4000, showEvents),
  table("top", `top?limit=${ROWS}`, 10_000, showTop),
  table("tags", `tags?limit=${ROWS}`, 15_000, showTags),
];

const status = poller({
  path: "status",
  every: SAMPLED_EVERY,
  slowdown: 1,
  show(answer) {
    const returned = main.hidden || main.classList.contains("outdated");
    showStatus(answer);
    main.hidden = byId("pause").hidden = false;
    main.classList.remove("outdated");
    if (!paused) write("connection", "Live", "good");
    if (returned) for (const poll of tables) poll();
  },
  fail(error) {
    main.classList.add("outdated");
    byId("pause").hidden = main.hidden;
    write("connection", isLocked() ? "" : error.message, "bad");
  },
});

function pollAll() {
  for (const poll of [status, ...tables]) poll();
}

function pause(wanted) {
  paused = wanted;
  write("pause", paused ? "Resume" : "Pause");
  if (paused) write("connection", "Paused", "quiet");
}

byId("pause").onclick = () => {
  pause(!paused);
  pollAll();
};
whenUnlocked(() => {
  pause(false);
  status();
});
document.addEventListener("visibilitychange", pollAll);
byId("purge").addEventListener("purged", pollAll);
status();
