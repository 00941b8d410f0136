// Draws a series: its channels over its steps, with the prediction for each step if there is one.
import { colours, frame, legend, make, positionTable, quiet } from "../plugins.js";

const CHANNELS = 8; // As many as there are colours.

const numbersOf = (steps, name) => steps.map((step) => (step[name] === null ? NaN : Number(step[name])));

export function draw(view, usual) {
  const { model, example, parts } = view;
  const [{ columns }] = model.fields;
  if (!model.many) return [...usual(view), seriesChart(example.values, columns)];
  const [{ target, values }] = parts;
  const names = values.prediction.map((_, place) => String(place + 1));
  return [make("h3", {}, target), seriesChart(example.values, columns, values.prediction, target), positionTable("step", names, parts)];
}

function seriesChart(steps, columns, predictions, title) {
  const ends = ["step 1", `step ${steps.length}`];
  if (typeof predictions?.[0] === "number") {
    const chart = frame(`${title} at each step`, steps.length, predictions, ends);
    chart.line(predictions, "colour-0");
    return chart.element;
  }
  const all = columns.filter(({ type }) => type === "number").map(({ name }) => name);
  const names = all.slice(0, CHANNELS);
  const channels = names.map((name) => numbersOf(steps, name));
  const chart = frame("The series", steps.length, channels.flat(), ends);
  const colour = colours(predictions ?? names); // Classes take the colours, if there are any.
  predictions?.forEach((name, place) => chart.column(place, colour.get(name)));
  channels.forEach((values, place) => chart.line(values, predictions ? "" : colour.get(names[place])));
  const cut = all.length > names.length ? quiet(`The first ${names.length} of ${all.length} channels.`) : null;
  return make("figure", {}, chart.element, legend(colour), cut);
}
