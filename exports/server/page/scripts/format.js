// Writes numbers and names for people.

const FRACTION = "fraction"; // The unit of what was written as a percentage.

// Four significant digits, or six from 1,000 on, but never fewer than the whole part has. `more` adds to them.
function withDigits(value, more) {
  if (typeof value !== "number") return String(value ?? "");
  if (value && Math.abs(value) < 1e-4) return value.toExponential(2 + more);
  const whole = Math.abs(value) < 1000 ? 0 : Math.floor(Math.log10(Math.abs(value))) + 1;
  return value.toLocaleString("en", { maximumSignificantDigits: Math.min(21, Math.max(whole, whole ? 6 : 4) + more) });
}

export const figure = (value) => withDigits(value, 0);

// Writes some numbers with enough digits to tell those apart that differ.
export function figures(values) {
  const written = (more) => values.map((value) => withDigits(value, more));
  return written([0, 1, 2, 3, 4, 5, 6, 7].find((more) => new Set(written(more)).size === new Set(values).size) ?? 8);
}

export function measure(value, unit, text = figure(value)) {
  if (!unit) return text;
  if (unit === FRACTION) return `${figure(100 * value)}%`;
  return /^\p{Sc}$/u.test(unit) ? text.replace(/^-?/, (sign) => sign + unit) : `${text} ${unit}`;
}

export const unitHint = (unit) => (unit === FRACTION ? "as 48% or 0.48" : unit);

// What is not quite all or nothing is not written as that.
export function percent(share) {
  const text = `${(100 * share).toFixed(1)}%`;
  return { "100.0%": share < 1 && ">99.9%", "0.0%": share > 0 && "<0.1%" }[text] || text;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// The end is kept too, since that is where long names tend to differ.
export function shortened(text, length) {
  const [characters, half] = [[...text], Math.floor(length / 2)];
  return characters.length > length ? [...characters.slice(0, half), "…", ...characters.slice(1 - half)].join("") : text;
}

export const sentence = (words) => words && `${words[0].toUpperCase()}${words.slice(1)}.`;
