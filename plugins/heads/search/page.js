// Lists the documents that were found, best first.
import { figure, quiet, table } from "../plugins.js";

export function draw({ parts: [{ values: { prediction, scores } }] }) {
  if (!prediction.length) return [quiet("Nothing was found: the query has no words.")];
  const rows = prediction.map((id, place) => [String(place + 1), id, figure(scores[place])]);
  return [table("The best documents", ["rank", "id", "score"], rows)];
}
