// Tints each class over the photo, and gives its share of the pixels.
import { bar, bars, legend, overPhoto, percent, tint } from "../plugins.js";

export function draw({ example, parts: [{ values, outputs }] }) {
  const names = outputs.shares.labels;
  const numbers = outputs.mask.palette.map(([number]) => number);
  const skipped = names.length > 5 ? 0 : 1; // Among a few classes, the first is the background.
  const shown = names.map((name, place) => ({ name, number: numbers[place], style: `colour-${(place - skipped) % 8}` }))
    .slice(skipped).filter(({ name }) => values.shares[name] > 0);
  const photo = overPhoto(example.image, "The photo, with its mask", (pen, _, colourOf) => {
    for (const { number, style } of shown) tint(pen, values.mask, colourOf(style), (value) => (value === number ? 0.6 : 0));
  });
  const shares = Object.entries(values.shares).filter(([, share]) => share > 0).sort((a, b) => b[1] - a[1]);
  return [photo, legend(shown.map(({ name, style }) => [name, style])), ...bars(shares.map(([name, end]) => bar(name, percent(end), { end })))];
}
