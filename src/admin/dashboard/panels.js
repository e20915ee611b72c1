// The tiles and the tables.

import { sample, savings } from "./charts.js";
import { offerExplain, offerPurge } from "./forms.js";
import { amount, button, byId, bytes, counted, duration, element, write } from "./view.js";

export const ROWS = 8;

export function showStatus(status) {
  const { memory, queue, redis, nodes } = status;
  const rates = sample(status);
  const { total, served, spared } = savings(status.requests, status.origin_requests);
  write("identity", `${status.node} · ${status.version} · up ${duration(status.uptime)}`);
  // Rounded down: 100% would say that the origin was never asked.
  write("saved", served ? `${Math.floor((1000 * spared) / served) / 10}%` : "–");
  write("saved-note", `${amount(spared)} since start`);
  write("requests", rates ? `${amount(rates.total)}/s` : "–");
  write("requests-note", `${amount(total)} since start`);
  write("memory", bytes(memory.size));
  write("memory-note", `of ${bytes(memory.max_size)}, ${counted(memory.entries, "entry", "entries")}`);
  write("queue", amount(queue.node + queue.fleet));
  write("queue-note", `${redis ? `${amount(queue.fleet)} in Redis, ` : ""}${counted(status.fills, "fill", "fills")} in flight`);
  const lost = redis?.masters.filter((master) => !master.up) ?? [];
  if (!redis) {
    write("redis", "Not used", "figure");
    write("redis-note", "a single node");
  } else if (redis.up && lost.length) {
    write("redis", "Partly up", "figure warn");
    write("redis-note", `no answer from ${lost.map((master) => master.server).join(", ")}`);
  } else if (redis.up) {
    write("redis", "Up", "figure good");
    write("redis-note", `namespace ${redis.namespace}`);
  } else {
    write("redis", "Down", "figure bad");
    write("redis-note", redis.error ?? "connecting");
  }
  write("nodes", amount(nodes.length));
  replace("node-names", nodes.toSorted().map((name) => element("li", "", name)));
}

/** Keeps still under someone who is tabbing through it or selecting its text. */
function replace(id, children) {
  const [node, selection] = [byId(id), getSelection()];
  const inUse = node.querySelector(":focus") || (!selection.isCollapsed && node.contains(selection.anchorNode));
  if (!inUse) node.replaceChildren(...children);
}

export function showNotice(id, text, className = "quiet") {
  const colSpan = [...byId(id).parentNode.tHead.rows[0].cells].filter((cell) => getComputedStyle(cell).display !== "none").length;
  replace(id, [element("tr", "", Object.assign(element("td", className, text), { colSpan }))]);
}

function showRows(id, items, whenEmpty, cells) {
  if (items.length) replace(id, items.map((item) => element("tr", "", ...cells(item))));
  else showNotice(id, whenEmpty);
}

const number = (value) => element("td", "number", amount(value));

const choice = (text, verb, choose) =>
  element("td", "", Object.assign(button("", text, () => choose(text)), { title: `${verb} ${text}` }));

export function showTop({ entries }) {
  showRows("top", entries, "No hits yet.", ({ url, route, hits }) => {
    const bar = element("div", "bar hit_memory");
    bar.style.width = `${Math.max(2, (100 * hits) / entries[0].hits)}%`;
    return [choice(url, "Explain", offerExplain), element("td", "route quiet", route), element("td", "share", bar), number(hits)];
  });
}

export function showTags({ total, tags }) {
  write("tags-note", total > tags.length ? `the largest of ${amount(total)}` : "");
  showRows("tags", tags, "No entry has a tag.", ({ tag, entries, hits }) => [
    choice(tag, "Select for a purge:", offerPurge),
    number(entries),
    number(hits),
  ]);
}

const TONES = { fill: "quiet", purge: "warn", failure: "bad" };

export function showEvents({ events }) {
  showRows("events", events.slice(-12).reverse(), "Nothing has happened yet.", ({ time, kind, subject, detail }) => [
    element("td", "quiet", new Date(time).toLocaleTimeString([], { hourCycle: "h23" })),
    element("td", TONES[kind] ?? "", kind),
    element("td", "", subject),
    element("td", "quiet", detail),
  ]);
}
