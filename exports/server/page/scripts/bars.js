// Figures on a line: a share, a range, and the entries of a vector.
import { folded, make, quiet, svg } from "./dom.js";
import { figure, figures, measure } from "./format.js";

const LONG_NAME = 28;

// Returns a piece of a track. `start` and `end` are shares of its length.
function piece(className, start, end = start) {
  const element = make("div", { className });
  Object.assign(element.style, { left: `${100 * start}%`, width: `${100 * (end - start)}%` });
  return element;
}

export function bar(name, text, { start = 0, end, mark, style = "" }) {
  const track = make("div", { className: "track" }, piece("fill", start, end), mark === undefined ? null : piece("mark", mark));
  return make("div", { className: `bar ${style}` }, make("span", {}, name), track, make("span", {}, text));
}

// Lines bars up, and folds the `rest` away. Long names go above their bars.
export function bars(shown, rest = []) {
  const isLong = [...shown, ...rest].some((row) => row.firstChild.textContent.length > LONG_NAME);
  const group = (rows) => make("div", { className: isLong ? "bars stacked" : "bars" }, ...rows);
  return [group(shown), rest.length ? folded(`The other ${rest.length}`, group(rest)) : null];
}

export function range(lower, prediction, upper, unit) {
  const [from, to] = figures([lower, upper]);
  const track = make("div", { className: "track" }, piece("fill", 0, 1), piece("mark", (prediction - lower) / (upper - lower || 1)));
  return make("div", { className: "range" }, make("span", {}, `From ${measure(lower, unit, from)}`), track, make("span", {}, `to ${measure(upper, unit, to)}`));
}

export function vector(values) {
  const greatest = Math.max(...values.map(Math.abs));
  if (!greatest) return [quiet(`Its ${values.length} numbers are all 0.`)];
  const columns = values.map((value, place) => {
    const height = Math.abs(value) / greatest;
    return svg("rect", { x: place, y: value > 0 ? -height : 0, width: 0.8, height, class: value > 0 ? "up" : "down" });
  });
  const box = { viewBox: `0 -1 ${values.length} 2`, preserveAspectRatio: "none", class: "vector", role: "img" };
  return [
    svg("svg", { ...box, "aria-label": "A bar for each number" }, ...columns),
    folded(`Its ${values.length} numbers`, make("p", { className: "numbers" }, values.map(figure).join(", "))),
  ];
}
