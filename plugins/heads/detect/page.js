// Draws the boxes over the photo, and lists them.
import { colours, counted, folded, legend, overPhoto, percent, quiet, table } from "../plugins.js";

export function draw({ example, parts: [{ values, outputs }] }) {
  const { prediction, scores, boxes } = values;
  const styles = colours(outputs.prediction.choices.slice(1));
  const photo = overPhoto(example.image, `The photo, with ${counted(boxes.length, "object")}`, (pen, scale, colourOf) => {
    for (const [place, box] of [...boxes.entries()].reverse()) {
      const [x1, y1, x2, y2] = box.map((value) => value * scale);
      const text = `${prediction[place]} ${percent(scores[place])}`;
      const size = pen.measureText(text);
      const [width, height] = [size.width + 6, size.fontBoundingBoxAscent + size.fontBoundingBoxDescent];
      const top = Math.max(0, y1 - height);
      const left = Math.max(0, Math.min(x1, pen.canvas.width - width));
      pen.strokeStyle = pen.fillStyle = colourOf(styles.get(prediction[place]));
      pen.strokeRect(x1, y1, x2 - x1, y2 - y1);
      pen.fillRect(left, top, width, height);
      pen.fillStyle = "white";
      pen.fillText(text, left + 3, top + size.fontBoundingBoxAscent);
    }
  });
  const found = [...new Set(prediction)].map((name) => [`${name}: ${prediction.filter((one) => one === name).length}`, styles.get(name)]);
  const rows = boxes.map((box, place) => [prediction[place], percent(scores[place]), ...box.map((value) => value.toFixed(0))]);
  const listed = folded("Each box", table("The boxes", ["class", "score", "x1", "y1", "x2", "y2"], rows));
  const rule = quiet(`${boxes.length ? "" : "Nothing was found. "}A box is given from a score of ${percent(outputs.scores.thresholds.box)}.`);
  return boxes.length ? [photo, legend(found), listed, rule] : [photo, rule];
}
