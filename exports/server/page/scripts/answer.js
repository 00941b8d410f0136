// Draws the answer to one example.
import { bar, bars, range, vector } from "./bars.js";
import { make, quiet } from "./dom.js";
import { figure, figures, measure, percent, sentence } from "./format.js";
import { chosenLabels, partsOf, positionTable } from "./outputs.js";

const LIKELIEST = 8; // The classes that are shown unasked, besides those that were predicted.

// Each plugin's `draw` is given the one before it: the head's wraps the kind's, which wraps the page's own.
export function drawAnswer(model, example, answer) {
  const wrap = (usual, { draw }) => (draw ? (view) => draw(view, usual) : usual);
  return model.plugins.reduce(wrap, drawOutputs)({ model, example, answer, parts: partsOf(model, answer) });
}

function drawOutputs({ model, parts }) {
  if (!model.many) return parts.map((part) => make("div", { className: "part" }, ...drawPart(part)));
  const names = Object.values(parts[0].values)[0].map((_, place) => String(place + 1));
  return [positionTable("position", names, parts)];
}

function drawPart({ target, values, outputs }) {
  const { prediction, probabilities, lower, upper, ...others } = values;
  const drawn = [];
  if (Array.isArray(prediction)) drawn.push(make("h3", {}, "Vector"), ...vector(prediction.flat(Infinity)));
  else if (prediction !== undefined) drawn.push(make("h3", {}, target ?? "Score"), headline(values, outputs));
  if (lower !== undefined) drawn.push(range(lower, prediction, upper, outputs.lower.unit), quiet(sentence(outputs.lower.help)));
  if (probabilities) drawn.push(...classes(values, outputs), ...decision(outputs));
  for (const [name, value] of Object.entries(others)) {
    if (Array.isArray(value)) drawn.push(make("h3", {}, name), ...vector(value.flat(Infinity)));
    else drawn.push(make("p", {}, `${name}: ${typeof value === "object" ? JSON.stringify(value) : figure(value)}`));
  }
  return drawn;
}

function headline(values, outputs) {
  const line = make("p", { className: "prediction" });
  const { separator, unit } = outputs.prediction;
  if (values.prediction === "") line.append(make("em", {}, separator ? "No label" : "No answer"));
  else if (separator) line.append(...chosenLabels(values, outputs).map((name) => make("span", { className: "chip" }, name)));
  else line.append(make("span", {}, measure(values.prediction, unit, figures([values.prediction, values.lower, values.upper])[0])));
  line.classList.toggle("long", line.textContent.length > 40);
  return line;
}

function classes(values, outputs) {
  const chosen = new Set(chosenLabels(values, outputs));
  const thresholds = new Map(Object.entries(outputs.probabilities.thresholds));
  const ranked = Object.entries(values.probabilities).sort((a, b) => b[1] - a[1]);
  const few = ranked.length <= LIKELIEST + 2;
  const [shown, rest] = [[], []];
  ranked.forEach(([name, end], place) => {
    const mark = thresholds.get(name) ?? outputs.probabilities.abstain ?? undefined;
    const row = bar(name, percent(end), { end, mark, style: chosen.has(name) ? "chosen" : "other" });
    (few || place < LIKELIEST || chosen.has(name) ? shown : rest).push(row);
  });
  return bars(shown, rest);
}

// Says how the probabilities become the prediction.
function decision({ prediction, probabilities }) {
  const [[name, threshold] = []] = Object.entries(probabilities.thresholds);
  const lines = [];
  if (prediction.separator) lines.push("Each label has a threshold, marked on its bar, from which it is given.");
  else if (name !== undefined) lines.push(`The positive class is “${name}”. It is predicted from a probability of ${percent(threshold)}.`);
  if (probabilities.abstain) lines.push(`There is no answer unless a class reaches ${percent(probabilities.abstain)}.`);
  return lines.map(quiet);
}
