// Elements and numbers. Strings only ever become text nodes, so a URL or a tag cannot be markup.

export const byId = (id) => document.getElementById(id);

export function element(name, className, ...children) {
  const node = Object.assign(document.createElement(name), { className });
  node.append(...children);
  return node;
}

export const button = (className, label, onclick) =>
  Object.assign(element("button", className, label), { type: "button", onclick });

/** Leaves an element alone if nothing changed, so that a screen reader does not repeat it. */
export function write(id, text, className) {
  const node = byId(id);
  if (node.textContent !== text) node.textContent = text;
  if (className !== undefined) node.className = className;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const amount = (value) => (value >= 10 && value < 1e4 ? Math.round(value).toLocaleString("en") : compact.format(value));

export const counted = (count, one, many) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${amount(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds) {
  const [length, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.floor(seconds / length)} ${unit}`;
}
