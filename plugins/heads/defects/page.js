// Says whether the alarm is raised, and lays the heat over the photo.
import { bar, bars, figure, make, overPhoto, percent, quiet, tint } from "../plugins.js";

const clamp = (value) => Math.max(0, Math.min(1, value));

export function draw({ example, parts: [{ values, outputs }] }) {
  const threshold = outputs.heatmap.thresholds.alarm;
  const photo = overPhoto(example.image, "The photo, with its strange places", (pen) => {
    tint(pen, values.heatmap, "#ffd21f", (heat) => 0.3 * clamp((heat / threshold) * 4 - 3));
    tint(pen, values.heatmap, "#e01010", (heat) => 0.4 * clamp((heat / threshold) * 4 - 3.8));
  });
  const share = values.percentile / 100;
  return [
    make("p", { className: "prediction" }, values.alarm ? "Alarm" : "No alarm"),
    photo,
    ...bars([bar("percentile", percent(share), { end: share })]),
    quiet(`The score is ${figure(values.prediction)}, and the alarm is raised above ${figure(threshold)}. Red marks what passes that, and yellow what comes near.`),
  ];
}
