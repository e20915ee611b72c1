// Stacked bars of rates, from the differences between a node's counters.

import { amount, byId, element } from "./view.js";

export const SAMPLED_EVERY = 2000;
const BARS = 60;
const RESULTS = {
  hit_memory: "Memory",
  hit_redis: "Redis",
  stale: "Stale",
  null: "Null",
  collapsed: "Collapsed",
  miss: "Miss",
  pass: "Pass",
  rejected: "Rejected",
  error: "Error",
};
const ORIGIN = { sent: "Sent", spared: "Saved" };

/** Rates, the newest last, and null for each period that nobody watched. */
let history = [];
let previous = null;

/** Refreshes count against the saving, and requests that were turned away do not count for it. */
export function savings(requests, sent) {
  const total = Object.values(requests).reduce((sum, count) => sum + count, 0);
  const served = total - (requests.rejected ?? 0);
  return { total, served, sent, spared: Math.max(0, served - sent) };
}

/** Returns the latest rates, or null while there are none. */
export function sample(status) {
  const [last, now] = [previous, Date.now()];
  const elapsed = now - last?.at;
  // A poll that comes early, as after a purge, is too short a period for a rate.
  if (status.node === last?.node && elapsed >= 0 && elapsed < SAMPLED_EVERY / 2) return history.at(-1);
  previous = { ...status, at: now };
  if (status.node !== last?.node || elapsed < 0) {
    history = [];
  } else if (elapsed > 3 * SAMPLED_EVERY) {
    history.push(...Array(Math.min(BARS, Math.round(elapsed / SAMPLED_EVERY))).fill(null));
  } else {
    const rate = (after = 0, before = 0) => (Math.max(0, after - before) * 1000) / elapsed;
    const results = Object.fromEntries(Object.keys(RESULTS).map((name) => [name, rate(status.requests[name], last.requests[name])]));
    history.push({ ...results, ...savings(results, rate(status.origin_requests, last.origin_requests)) });
  }
  history = history.slice(-BARS);
  draw(byId("results-chart"), RESULTS);
  draw(byId("origin-chart"), ORIGIN);
  return history.at(-1);
}

function shape(name, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  return node;
}

/** A round number at or above the peak, whose half is round too. */
function ceiling(peak) {
  const power = 10 ** Math.floor(Math.log10(peak));
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= peak) * power;
}

function draw(chart, series) {
  const names = Object.keys(series);
  const peak = Math.max(0, ...history.map((rates) => names.reduce((sum, name) => sum + (rates?.[name] ?? 0), 0)));
  const top = ceiling(Math.max(peak, 2));
  const label = `The last two minutes, with a peak of ${amount(peak)} a second. The latest rates follow.`;
  const plot = shape("svg", { viewBox: `0 0 ${BARS} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label });
  plot.append(...[0, 50, 100].map((y) => shape("line", { x1: 0, x2: BARS, y1: y, y2: y })));
  history.forEach((rates, index) => {
    const [bar, title, shown] = [shape("g", {}), shape("title", {}), names.filter((name) => rates?.[name])];
    title.textContent = shown.map((name) => `${series[name]}: ${amount(rates[name])}`).join("\n");
    bar.append(title);
    let y = 100;
    for (const name of shown) {
      const height = (100 * rates[name]) / top;
      y -= height;
      bar.append(shape("rect", { class: name, x: BARS - history.length + index + 0.2, y, width: 0.8, height }));
    }
    plot.append(bar);
  });
  const axis = (className, labels) =>
    Object.assign(element("div", className, ...labels.map((text) => element("span", "", text))), { ariaHidden: "true" });
  const latest = (name) => element("li", name, series[name], element("b", "", amount(history.at(-1)?.[name] ?? 0)));
  chart.replaceChildren(
    axis("scale", [top, top / 2, 0].map(amount)),
    plot,
    axis("span", ["2 min ago", "1 min ago", "now"]),
    element("ul", "legend", ...names.map(latest)),
  );
}
