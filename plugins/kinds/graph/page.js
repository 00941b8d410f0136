// Draws a graph with its nodes on a ring, coloured by their classes if they have any.
import { colours, drawing, legend, make, positionTable, shortened, svg, WIDTH } from "../plugins.js";

const MOST_NODES = 60; // More cannot be told apart.

export function draw(view, usual) {
  const { model, example: { nodes, edges }, parts } = view;
  const ids = nodes.map((node) => String(node[model.fields[0].columns[0].name]).trim());
  if (!model.many) return [...usual(view), graphChart(ids, edges)];
  const [{ target, values }] = parts;
  return [make("h3", {}, target), graphChart(ids, edges, values.prediction), positionTable("node", ids, parts)];
}

function graphChart(ids, edges, predictions) {
  const count = ids.length;
  if (count > MOST_NODES) return null;
  const reach = count <= 2 ? 0 : Math.min(160, 40 + 5 * count); // Of the ring, up and down.
  const radius = count > 30 ? 8 : 13;
  const points = Array.from({ length: count }, (_, node) => {
    const angle = Math.PI * (1 + (2 * node) / count);
    return { x: WIDTH / 2 + Math.max(reach, 120) * Math.cos(angle), y: reach + 16 + reach * Math.sin(angle) };
  });
  const placeOf = (id) => (ids.includes(id) ? ids.indexOf(id) : ids.findIndex((own) => own.toLowerCase() === id.toLowerCase() || Number(own) === Number(id)));
  const lines = edges.map(({ source, target }) => {
    const [from, to] = [source, target].map((id) => points[placeOf(String(id).trim())]);
    return from && to && svg("line", { x1: from.x, y1: from.y, x2: to.x, y2: to.y, class: "edge" });
  });
  const fits = ids.every((id) => id.length <= 3); // Within a circle.
  const colour = colours(typeof predictions?.[0] === "string" ? predictions : []);
  const nodes = points.map(({ x, y }, node) =>
    svg(
      "g",
      { class: `node ${colour.get(predictions?.[node]) ?? ""}` },
      svg("circle", { cx: x, cy: y, r: radius }),
      svg("text", { x, y: y + (fits ? 4 : radius + 12), "text-anchor": "middle" }, shortened(ids[node], count > 12 ? 6 : 16)),
    ),
  );
  return make("figure", {}, drawing("The graph", 2 * reach + 46, ...lines, ...nodes), legend(colour));
}
