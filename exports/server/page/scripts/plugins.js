// All that the script of a kind or a head may import, as "../plugins.js". docs/reference/page-scripts.md describes each name.
export { bar, bars, range, vector } from "./bars.js";
export { drawing, frame, legend, WIDTH } from "./chart.js";
export { labelled } from "./controls.js";
export { button, dataUrl, folded, make, onDrop, quiet, svg, table } from "./dom.js";
export { counted, figure, percent, shortened } from "./format.js";
export { colours, positionTable } from "./outputs.js";
export { overPhoto, tint } from "./photo.js";
