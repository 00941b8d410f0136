// Draws a graph with its nodes on a ring, coloured by their classes if they have any.
import { colours, drawing, legend, make, positionTable, svg, WIDTH } from "../plugins.js";

const MOST_NODES = 60; // More cannot be told apart.

export function draw(view, usual) {
  const { model, example: { nodes, edges }, parts } = view;
  if (!model.many) return [...usual(view), graphChart(nodes.length, edges)];
  const [{ target, values }] = parts;
  const names = nodes.map((_, node) => String(node));
  return [make("h3", {}, target), graphChart(nodes.length, edges, values.prediction), positionTable("node", names, parts)];
}

function graphChart(count, edges, predictions) {
  if (count > MOST_NODES) return null;
  const reach = count <= 2 ? 0 : Math.min(160, 40 + 5 * count); // Of the ring, up and down.
  const radius = count > 30 ? 8 : 13;
  const points = Array.from({ length: count }, (_, node) => {
    const angle = Math.PI * (1 + (2 * node) / count);
    return { x: WIDTH / 2 + Math.max(reach, 120) * Math.cos(angle), y: reach + 16 + reach * Math.sin(angle) };
  });
  const lines = edges.map(({ source, target }) => {
    const [from, to] = [points[Number(source)], points[Number(target)]];
    return from && to && svg("line", { x1: from.x, y1: from.y, x2: to.x, y2: to.y, class: "edge" });
  });
  const colour = colours(typeof predictions?.[0] === "string" ? predictions : []);
  const nodes = points.map(({ x, y }, node) =>
    svg(
      "g",
      { class: `node ${colour.get(predictions?.[node]) ?? ""}` },
      svg("circle", { cx: x, cy: y, r: radius }),
      svg("text", { x, y: y + 4, "text-anchor": "middle" }, String(node)),
    ),
  );
  return make("figure", {}, drawing("The graph", 2 * reach + 32, ...lines, ...nodes), legend(colour));
}
