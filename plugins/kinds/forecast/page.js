// Draws a forecast: the history as the model read it, the steps ahead, and their range.
import { counted, folded, frame, legend, make, positionTable, quiet } from "../plugins.js";

const historyOf = (answer, { outputs }) => answer[outputs.prediction?.name.replace(/^prediction/, "history")];

export function draw(view, usual) {
  const { model, answer, parts } = view;
  if (!Array.isArray(historyOf(answer, parts[0]))) return usual(view); // A plugin's head may name its outputs otherwise.
  // Besides the outputs and the histories, the one list is that of the times ahead.
  const known = new Set([...model.answers.map(({ name }) => answer[name]), ...parts.map((part) => historyOf(answer, part))]);
  const [time, times] = Object.entries(answer).find(([, value]) => Array.isArray(value) && !known.has(value));
  const charts = parts.flatMap((part) => drawTarget(part, historyOf(answer, part), times));
  return [...charts, folded("Step by step", positionTable(time, times.map(String), parts))];
}

function drawTarget({ target, values: { prediction, lower, upper }, outputs }, given, times) {
  const history = given.length ? given : [null]; // A new series has none.
  const all = [history, prediction, lower ?? [], upper ?? []].flat();
  const ends = [given.length ? `${counted(given.length, "step")} back` : "no history", String(times.at(-1))];
  const chart = frame(`The forecast of ${target}`, history.length + prediction.length, all, ends);
  const fromLast = (ahead) => [history.at(-1) ?? ahead[0], ...ahead];
  if (lower) chart.band(fromLast(lower), fromLast(upper), "colour-0", history.length - 1);
  chart.line(history, "history");
  chart.line(fromLast(prediction), "colour-0", history.length - 1);
  const keys = legend([["history", ""], [`forecast, from ${times[0]}`, "colour-0"]]);
  return [make("h3", {}, target), chart.element, keys, lower ? quiet(`Shaded: ${outputs.lower.help}.`) : null];
}
