// The forms that explain a URL and that purge.

import { call } from "./api.js";
import { button, byId, counted, element } from "./view.js";

const [explain, purge] = [byId("explain"), byId("purge")];

const lines = (field) => field.value.split("\n").map((line) => line.trim()).filter(Boolean);

/** Shows the outcome of `work`, unless the box has been emptied or reused by then. */
async function report(id, work) {
  const waiting = element("p", "quiet", "Asking the node…");
  byId(id).replaceChildren(waiting);
  waiting.replaceWith(...(await work().catch((error) => [element("p", "bad", error.message)])));
}

function header(line) {
  const colon = line.indexOf(":");
  if (colon < 1) throw new Error("Write each header as Name: value.");
  return [line.slice(0, colon), line.slice(colon + 1)];
}

explain.onsubmit = (event) => {
  event.preventDefault();
  report("explanation", async () => {
    const { url, headers } = explain.elements;
    const { cacheable, tier, state, key, reasons } = await call("explain", { url: url.value, headers: lines(headers).map(header) });
    const verdict = !cacheable ? "Not cacheable" : tier ? `Cached, ${state}` : "Cacheable, not cached yet";
    return [
      element("strong", cacheable ? "good" : "warn", verdict),
      ...reasons.map((reason) => element("p", "", reason)),
      ...(key ? [element("p", "quiet", `Key ${key}`)] : []),
    ];
  });
};

/** Listings leave the scheme out. */
export function offerExplain(url) {
  explain.elements.url.value = url.startsWith("/") ? url : `http://${url}`;
  explain.elements.url.focus();
}

// A count holds only for what was counted, so any edit takes the purge button away.
function edited() {
  purge.elements.values.disabled = purge.elements.by.value === "everything";
  byId("purged").replaceChildren();
}

purge.oninput = edited;
edited();

export function offerPurge(tag) {
  purge.elements.by.value = "tags";
  purge.elements.values.value = tag;
  edited();
  purge.elements.values.focus();
}

purge.onsubmit = (event) => {
  event.preventDefault();
  const { by, values, soft, refresh } = purge.elements;
  const request = { [by.value]: by.value === "everything" || lines(values), soft: soft.checked, refresh: refresh.checked };
  report("purged", async () => {
    const { entries } = await call("purge", { ...request, dry_run: true });
    return [
      element("strong", "", `${counted(entries, "entry matches", "entries match")} now.`),
      button("danger", request.soft ? "Mark stale" : "Purge", () => carryOut(request)),
    ];
  });
};

async function carryOut(request) {
  // An edit meanwhile would discard the outcome, which may be a failure.
  const controls = [...purge.elements].filter((control) => !control.disabled);
  for (const control of controls) control.disabled = true;
  await report("purged", async () => {
    const { confirmed, unconfirmed, queued } = await call("purge", request);
    const nodes = counted(confirmed.length + unconfirmed.length, "node", "nodes");
    const outcome = unconfirmed.length
      ? element("strong", "warn", `Confirmed by ${confirmed.length} of ${nodes}. No answer from ${unconfirmed.join(", ")}; the purge is applied there on return.`)
      : element("strong", "good", `${request.soft ? "Marked stale" : "Purged"} on ${nodes}.`);
    return queued === undefined ? [outcome] : [outcome, element("p", "", `${counted(queued, "refresh", "refreshes")} queued.`)];
  });
  for (const control of controls) control.disabled = false;
  purge.querySelector(".primary").focus();
  purge.dispatchEvent(new Event("purged"));
}
