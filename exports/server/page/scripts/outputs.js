// Reads an answer by the description that the exported file has of its outputs.
import { table } from "./dom.js";
import { figure, percent } from "./format.js";
import { titleOf } from "./inputs.js";

// Returns a part for each target, with `values` and `outputs` by their names less the target's:
// `prediction`, `probabilities`, `lower`, `upper`, and any others.
export function partsOf(model, answer) {
  const parts = new Map();
  for (const output of model.answers) {
    const { name, target } = output;
    if (!parts.has(target)) parts.set(target, { target: target || model.target, values: {}, outputs: {} });
    const role = target ? name.slice(0, -target.length - 1) : name;
    parts.get(target).values[role] = answer[name];
    parts.get(target).outputs[role] = output;
  }
  return [...parts.values()];
}

// Returns the classes or labels that were predicted. A model that abstains predicts none.
export function chosenLabels({ prediction }, outputs) {
  if (prediction === "") return [];
  return outputs.prediction.separator ? prediction.split(outputs.prediction.separator) : [prediction];
}

// Returns the class of the style sheet that colours each of some names, in order of appearance.
export function colours(names) {
  return new Map([...new Set(names)].map((name, place) => [name, `colour-${place % 8}`]));
}

// Returns a table with a row for each position. `names` has the text that names each.
export function positionTable(noun, names, parts) {
  const columns = [[noun, names]];
  for (const { target, values, outputs } of parts) {
    const { prediction, probabilities, lower, upper } = values;
    if (prediction) columns.push([titleOf({ name: target, unit: outputs.prediction.unit }), prediction.map((one) => (one === "" ? "(none)" : figure(one)))]);
    if (lower) columns.push(["from", lower.map(figure)], ["to", upper.map(figure)]);
    if (probabilities && !outputs.prediction.separator) {
      columns.push(["probability", probabilities.map((own, n) => percent(own[prediction[n]] ?? Math.max(...Object.values(own))))]);
    }
  }
  const rows = names.map((_, place) => columns.map(([, cells]) => cells[place]));
  return table(`The answer for each ${noun}`, columns.map(([title]) => title), rows);
}
