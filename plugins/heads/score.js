// Draws how strange an example is, among those that validated the model.
import { bar, bars, percent, quiet } from "../plugins.js";

export function draw(view, usual) {
  const [{ values: { percentile, ...values }, ...part }] = view.parts;
  if (percentile === undefined) return usual(view);
  const share = percentile / 100;
  return [
    ...usual({ ...view, parts: [{ ...part, values }] }),
    ...bars([bar("percentile", percent(share), { end: share })]),
    quiet(`Stranger than ${percent(share)} of the validation examples.`),
  ];
}
