// Numbers and times as people write them. Times are in nanoseconds.

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const number = (value) => value.toLocaleString("en-US");

function duration(ns) {
  if (ns >= 6e11) return `${Math.round(ns / 6e10)} min`;
  const units = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]];
  const [size, unit] = units.find(([size]) => ns >= size * 0.9995) ?? [1, "ns"];
  return `${Number((ns / size).toPrecision(3))} ${unit}`;
}

// A time since the start of the run, with enough digits to tell it from one `step` away.
function moment(ns, step) {
  const digits = clamp(Math.ceil(9 - Math.log10(step) - 1e-6), 0, 9);
  const [whole, fraction] = (ns / 1e9).toFixed(digits).split(".");
  const tail = fraction ? "." + fraction.match(/.{1,3}/g).join("\u202f") : "";
  if (whole < 600) return `${whole}${tail} s`;
  const pad = (value) => String(Math.floor(value)).padStart(2, "0");
  return `${Math.floor(whole / 3600)}:${pad((whole / 60) % 60)}:${pad(whole % 60)}${tail}`;
}

// The first of `length` indices that passes a test which, once passed, stays passed.
function firstWhere(length, passes, low = 0) {
  let high = length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (passes(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
