// Numbers and dates as words.
"use strict";

const NONE = "–";
const grouped = new Intl.NumberFormat("en-US");
const number = (n) => grouped.format(n);
const plural = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
const rounded = (x) => String(Number(x.toPrecision(3)));
const times = (x) => (x == null ? NONE : `${rounded(x)}×`);

// Never 100% unless all are, and never 0% unless none is.
function percent(part, whole) {
  if (!whole) return NONE;
  if (part === 0 || part === whole) return part ? "100%" : "0%";
  return `${Math.min(Math.max((100 * part) / whole, 0.1), 99.9).toFixed(1)}%`;
}

function scaled(x, step, units) {
  if (x == null) return NONE;
  let unit = 0;
  for (; Number(x.toPrecision(3)) >= 1000 && unit < units.length - 1; unit++) x /= step;
  return `${rounded(x)} ${units[unit]}`;
}

const bytes = (n) => scaled(n, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const bandwidth = (n) => scaled(n, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]);

function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds >= 120) return `${Math.round(seconds / 60)} min`;
  return scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);
}

function moment(seconds) {
  if (seconds == null) return "undated";
  return `${new Date(seconds * 1000).toISOString().slice(0, 16).replace("T", " ")} UTC`;
}

function firstFew(names, most = 6) {
  const more = names.length > most ? ` and ${number(names.length - most)} more` : "";
  return names.slice(0, most).join(", ") + more;
}
