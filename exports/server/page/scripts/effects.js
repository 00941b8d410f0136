// Draws what each column of a row adds to its answer.
import { bar, bars } from "./bars.js";
import { make, quiet } from "./dom.js";
import { figure, percent, shortened } from "./format.js";

const LARGEST = 10; // The effects that are shown unasked.

export function drawEffects({ effects, effect_base: base, effect_class: explained, reasons, prediction, probabilities }, example) {
  const ranked = reasons.map((name) => [name, effects[name]]);
  const heading = make("h3", {}, "Why");
  if (!ranked.length) return [heading, quiet("This is the answer for a typical row. Change a field to see what moves it.")];

  const size = (effect) => (probabilities ? (100 * effect).toFixed(effect < 0.0005 ? 3 : 1) : figure(Number(effect.toPrecision(3))));
  const rows = ranked.map(([name, effect]) => {
    const reach = 0.5 + effect / Math.abs(ranked[0][1]) / 2;
    const place = { start: Math.min(0.5, reach), end: Math.max(0.5, reach), mark: 0.5, style: effect > 0 ? "up" : "down" };
    return bar(titled(name, example), `${effect > 0 ? "+" : "−"}${size(Math.abs(effect))}`, place);
  });
  const about = explained || prediction || Object.keys(probabilities ?? {}).sort((a, b) => probabilities[b] - probabilities[a])[0];
  const start = probabilities
    ? `A typical row gives “${about}” ${percent(base)}. Each field adds these points.`
    : `A typical row gives ${figure(base)}. Each field adds this much.`;
  return [heading, quiet(start), ...bars(rows.slice(0, LARGEST), rows.slice(LARGEST))];
}

// A photo, a list of events or several fields together have no value to show.
function titled(name, example) {
  const value = String(example[name] ?? "missing");
  if (!Object.hasOwn(example, name) || Array.isArray(example[name]) || value.startsWith("data:")) return name;
  return `${name}: ${shortened(value, 120)}`;
}
