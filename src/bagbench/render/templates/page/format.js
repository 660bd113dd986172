// Writes figures as bagbench/units.py does.

/** @type {<T>(value: Maybe<T>) => value is T} */
const known = (value) => value !== null && value !== undefined && value !== "";

/** Return how many decimals give a figure of at least 1 three digits. @param {number} figure */
function decimalsOf(figure) {
  if (figure >= 99.95) return 0;
  return figure >= 9.995 ? 1 : 2;
}

/** @param {Maybe<number>} value @param {[size: number, name: string][]} units The largest comes first. */
function scaled(value, units) {
  if (!known(value)) return "";
  const [size, unit] = units.find(([step]) => value >= 0.9995 * step) ?? units[units.length - 1];
  const figure = value / size;
  return `${figure.toFixed(unit === "B" ? 0 : decimalsOf(figure))} ${unit}`;
}

/** @param {Maybe<number>} value */
const seconds = (value) => scaled(value, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]]);

/** @param {Maybe<number>} value */
const bytes = (value) => scaled(value, [[1e12, "TB"], [1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]]);

/** @param {Maybe<number>} value @param {string} unit */
const inUnit = (value, unit) => (unit === "bytes" ? bytes(value) : seconds(value));

/** @param {Maybe<number>} ratio */
function change(ratio) {
  if (!known(ratio)) return "";
  if (ratio >= 1e4) return ">9,999x";
  if (ratio >= 2) return `${ratio.toFixed(1)}x`;
  const points = (100 * Math.abs(ratio - 1)).toFixed(1);
  const sign = ratio < 1 && points !== "0.0" ? "-" : "+";
  return `${sign}${points}%`;
}

/** @param {Maybe<number>} figure */
function threeDigits(figure) {
  if (!known(figure)) return "";
  return figure < 0.1 ? figure.toPrecision(2) : figure.toFixed(decimalsOf(figure));
}

/** @param {number} ratio */
const factor = (ratio) => `${threeDigits(ratio)}x`;

/** @param {Case} item */
const interval = (item) => (known(item.low) ? `${change(item.low)} to ${change(item.high)}` : "");

/** @param {Maybe<number>} share */
function percent(share) {
  if (!known(share)) return "";
  return `${(100 * share).toFixed(share < 0.01 ? 1 : 0)}%`;
}

/** @param {number} number */
const grouped = (number) => number.toLocaleString("en");

/** @param {number} count @param {string} noun */
const plural = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Join the sentences that apply. @param {...unknown} sentences */
const paragraph = (...sentences) => sentences.filter(Boolean).join(" ");

const inNaturalOrder = new Intl.Collator("en", { numeric: true }).compare;
