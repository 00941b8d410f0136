// What the charts share: their size, a frame with two axes, lines and a legend.
import { make, svg } from "./dom.js";
import { figures } from "./format.js";

export const WIDTH = 360;
const [HEIGHT, TOP, BOTTOM, RIGHT] = [180, 10, 24, 8];
const CHARACTER = 7; // The width of a digit, in the chart's units.

export const drawing = (label, height, ...children) =>
  svg("svg", { viewBox: `0 0 ${WIDTH} ${height}`, class: "chart", role: "img", "aria-label": label }, ...children);

// `entries` holds a name and a class of the style sheet for each.
export const legend = (entries) =>
  make("p", { className: "legend" }, ...[...entries].map(([name, className]) => make("span", { className }, name || "(none)")));

// Returns a chart of `count` steps whose vertical axis holds `values`. `ends` labels the first and the last step.
export function frame(label, count, values, ends) {
  const finite = values.filter(Number.isFinite);
  const [least, greatest] = [finite.reduce((a, b) => Math.min(a, b), Infinity), finite.reduce((a, b) => Math.max(a, b), -Infinity)];
  const ticks = least < greatest ? [least, (least + greatest) / 2, greatest] : finite.slice(0, 1);
  const labels = figures(ticks);
  const left = 8 + CHARACTER * Math.max(1, ...labels.map((text) => text.length));
  const step = (WIDTH - RIGHT - left) / count;
  const x = (place) => left + step * (place + 0.5);
  const y = (value) => TOP + (HEIGHT - TOP - BOTTOM) * (least < greatest ? (greatest - value) / (greatest - least) : 0.5);
  const element = drawing(
    label,
    HEIGHT,
    ...ticks.map((tick) => svg("line", { x1: left, x2: WIDTH - RIGHT, y1: y(tick), y2: y(tick), class: "rule" })),
    ...ticks.map((tick, n) => svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, labels[n])),
    svg("text", { x: left, y: HEIGHT - 4 }, ends[0]),
    svg("text", { x: WIDTH - RIGHT, y: HEIGHT - 4, "text-anchor": "end" }, ends[1]),
  );
  return {
    element,
    // Draws a line through values from the step `first` on. It breaks where one is missing.
    line(own, className, first = 0) {
      const moves = own.map((value, n) => {
        const start = Number.isFinite(own[n - 1]) ? "L" : "M";
        return Number.isFinite(value) ? `${start}${x(first + n)},${y(value)}h0` : "";
      });
      element.append(svg("path", { d: moves.join(""), class: `line ${className}` }));
    },
    // Shades what lies between two lines.
    band(lower, upper, className, first = 0) {
      const points = (own) => own.map((value, n) => `${x(first + n)},${y(value)}`);
      element.append(svg("polygon", { points: [...points(lower), ...points(upper).reverse()].join(" "), class: `shade ${className}` }));
    },
    // Shades the whole height of one step.
    column(place, className) {
      element.append(svg("rect", { x: x(place - 0.5), y: TOP, width: step, height: HEIGHT - TOP - BOTTOM, class: `shade ${className}` }));
    },
  };
}
