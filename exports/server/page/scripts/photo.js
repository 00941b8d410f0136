// Draws over a photo that was sent.
import { make } from "./dom.js";

const SIDE = 720;

// Returns a canvas. Once the photo is on it, `paint` is given its context, the scale from the photo's own pixels,
// and a function from a class of the style sheet to its colour.
export function overPhoto(address, label, paint) {
  const [canvas, photo] = [make("canvas", { className: "photo", role: "img", ariaLabel: label }), new Image()];
  photo.onerror = () => canvas.replaceWith(make("p", { className: "note" }, "This browser cannot show the photo."));
  photo.onload = () => {
    const scale = SIDE / Math.max(photo.naturalWidth, photo.naturalHeight);
    [canvas.width, canvas.height] = [photo.naturalWidth, photo.naturalHeight].map((side) => Math.max(1, Math.round(side * scale)));
    const shrunk = canvas.width / (canvas.clientWidth || canvas.width); // Text is to be as large on a phone.
    const pen = Object.assign(canvas.getContext("2d"), { font: `${11 * shrunk}px system-ui, sans-serif`, lineWidth: 2 * shrunk });
    pen.drawImage(photo, 0, 0, canvas.width, canvas.height);
    paint(pen, scale, colourOf);
    canvas.dataset.drawn = "";
  };
  photo.src = address;
  return canvas;
}

function colourOf(className) {
  const probe = document.body.appendChild(make("span", { className }));
  const colour = getComputedStyle(probe).getPropertyValue("--colour");
  probe.remove();
  return colour;
}

// Lays a colour over the whole canvas. `strength` turns each value of `grid`, a list of rows, into its opacity.
export function tint(pen, grid, colour, strength) {
  const { width, height } = pen.canvas;
  const layer = make("canvas", { width, height }).getContext("2d");
  layer.fillStyle = colour;
  layer.fillRect(0, 0, width, height);
  const pixels = layer.getImageData(0, 0, width, height);
  for (let y = 0; y < height; y++) {
    const row = grid[Math.floor(((y + 0.5) * grid.length) / height)];
    for (let x = 0; x < width; x++) pixels.data[4 * (y * width + x) + 3] = 255 * strength(row[Math.floor(((x + 0.5) * row.length) / width)]);
  }
  layer.putImageData(pixels, 0, 0);
  pen.drawImage(layer.canvas, 0, 0);
}
