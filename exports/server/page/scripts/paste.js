// Reads cells that were copied from a spreadsheet or a CSV file, for a grid's columns.
import { counted } from "./format.js";

const TITLE_LINES = 5; // A header may stand below so many.

const keyOf = (name) => name.toLowerCase().replace(/[\s_.-]+/g, "");
const listed = (names) => names.map((name) => (name ? `“${name}”` : "a column with no name")).join(", ");

// Returns `rows`, each with a text for the columns that it fills; whether they are `whole` rows; and `remarks` on what
// was left out. Cells with no header start at the column `left`.
export function readPaste(text, columns, left) {
  const named = (title) => columns.findIndex(({ name }) => keyOf(name) === keyOf(title));
  const aliased = (title) => columns.findIndex(({ aliases = [] }) => aliases.some((name) => keyOf(name) === keyOf(title)));
  const placeOf = (title) => (named(title) >= 0 ? named(title) : aliased(title));
  const isHeader = (cells) => cells.some((cell) => placeOf(cell) >= 0 && Number.isNaN(Number(cell)) && (cell.length > 1 || named(cell) >= 0));
  const lines = text.replace(/[\r\n]+$/, "").split(/\r?\n/);
  let pasted = splitCells(lines, (cells) => isHeader(cells) || (left === 0 && cells.length === columns.length));
  const width = pasted.reduce((most, cells) => Math.max(most, cells.length), 0);
  if (width > 1) pasted = pasted.filter((cells) => cells.some(Boolean)); // In one column, an empty line is a missing value.

  const top = pasted.findIndex((cells, n) => n <= TITLE_LINES && cells.filter(Boolean).length >= Math.min(2, width));
  const header = top >= 0 && isHeader(pasted[top]) ? pasted[top] : null;
  const places = Array.from({ length: width }, (_, n) => (header ? placeOf(header[n] ?? "") : left + n));
  const isUsed = (n) => columns[places[n]] && places.indexOf(places[n]) === n;
  const below = pasted.slice(header ? top + 1 : 0);
  const unused = places.map((_, n) => n).filter((n) => !isUsed(n) && below.some((cells) => cells[n]));
  const absent = columns.filter((column, place) => !places.includes(place) && !column.counts).map(({ name }) => name);

  const remarks = [];
  if (header && top) remarks.push(`Left out ${counted(top, "line")} above the header.`);
  if (header && unused.length) remarks.push(`Left out ${listed(unused.map((n) => header[n] ?? ""))}, which the model does not take.`);
  else if (unused.length) remarks.push(`Left out the last ${counted(unused.length, "column")}, for which there is no place. Paste them with their names.`);
  if (header && absent.length) remarks.push(`Nothing was pasted for ${listed(absent)}.`);
  const rows = below.map((cells) => new Map(places.flatMap((place, n) => (isUsed(n) ? [[place, cells[n] ?? ""]] : []))));
  return { rows, remarks, whole: Boolean(header), filled: !absent.length, single: pasted.length * width < 2 };
}

// A spreadsheet puts tabs between cells. A comma may be part of a number, so it divides a line only into what `isRow`.
function splitCells(lines, isRow) {
  const split = (line, mark) =>
    line.split(new RegExp(`${mark}(?=(?:[^"]*"[^"]*")*[^"]*$)`)).map((cell) => cell.trim().replace(/^"(.*)"$/, "$1").replaceAll('""', '"'));
  const top = lines.slice(0, TITLE_LINES + 1);
  const marks = lines.length > 1 && !top.some((line) => line.includes("\t")) ? [";", ","] : [];
  const mark = marks.find((one) => top.some((line) => line.includes(one) && isRow(split(line, one))));
  return lines.map((line) => (mark || line.includes('"') ? split(line, mark ?? "\t") : line.split("\t").map((cell) => cell.trim())));
}
