// Reads cells that were copied from a spreadsheet or a CSV file, for a grid's columns.
import { counted } from "./format.js";

const TITLE_LINES = 5; // A header may stand below so many.

const keyOf = (name) => name.toLowerCase().replace(/[\s_.-]+/g, "");
const listed = (names) => names.map((name) => (name ? `“${name}”` : "a column with no name")).join(", ");

// Returns the place of the column that a heading names, perhaps with its unit in brackets, or -1.
function placeOf(title, columns) {
  if (!title || Number.isFinite(Number(title))) return -1;
  const keys = [title, title.replace(/\s*[([].*[)\]]$/, "")].map(keyOf);
  const byName = keys.map((key) => columns.findIndex(({ name }) => keyOf(name) === key));
  return byName.find((place) => place >= 0) ?? columns.findIndex(({ aliases = [] }) => aliases.map(keyOf).includes(keys[0]));
}

// Ids such as node1 are also headings, so an alias counts only if it does not come again below.
function isHeader([cells, ...below], columns) {
  const recurs = (cell) => below.some((row) => row.includes(cell));
  const matches = cells.filter((cell) => placeOf(cell, columns) >= 0);
  return matches.length > 0 && !matches.some(recurs) && (matches.length > 1 || !cells.some((cell) => cell && Number.isFinite(Number(cell))));
}

// Returns `rows`, each with a text for the columns that it fills; whether they had a `header`; and `remarks` on what was
// decided. Cells with no header start at the column `left`. With a `refusal`, nothing is to be pasted.
export function readPaste(text, { columns, keys = [] }, left) {
  const pasted = splitCells(text, columns, left);
  const width = widthOf(pasted);
  const top = headerPlace(pasted, columns);
  const header = pasted[top];
  const places = Array.from({ length: width }, (_, n) => (header ? placeOf(header[n], columns) : left + n));
  const [below, remarks] = [pasted.slice(top + 1), []];
  if (top > 0) remarks.push(`Left out ${counted(top, "line")} above the header.`);

  const numbers = places.map((_, n) => n).filter((n) => columns[places[n]]?.type === "number");
  const isTitled = (n) => /^\p{L}{2}\D*$/u.test(below[0][n] ?? "") && /\d/.test(below[1]?.[n] ?? "");
  if (!header && below.length && numbers.length && numbers.every(isTitled) && below[0].every((cell) => !/\d/.test(cell)) && width > 1) {
    remarks.push(`The header ${listed(below.shift())} names none of the model's columns, so they were taken in order.`);
  }
  const valuesOf = (n) => new Set(below.map((cells) => cells[n] || undefined));
  const varying = header?.find((title, n) => keys.map(keyOf).includes(keyOf(title)) && valuesOf(n).size > 1);
  if (varying) return { refusal: `“${varying}” varies, so these are several examples. Paste the rows of one.` };
  if (!below.length) return { refusal: "There are no rows below the header." };

  const idPlace = columns.findIndex((column) => column.counts);
  if (header && width > 1 && idPlace >= 0 && !places.includes(idPlace)) {
    const couldBeIds = places[0] < 0 && valuesOf(0).size === below.length && !valuesOf(0).has(undefined);
    if (couldBeIds) places[0] = idPlace;
    remarks.push(couldBeIds ? `Took ${listed([header[0]])} for the ids.` : "No column holds ids, so rows without one are numbered.");
  }
  const isUsed = (n) => columns[places[n]] && places.indexOf(places[n]) === n;
  const unused = places.map((_, n) => n).filter((n) => !isUsed(n) && below.some((cells) => cells[n]));
  if (header && unused.length) remarks.push(`Left out ${listed(unused.map((n) => header[n]))}, which the form does not take.`);
  else if (unused.length) remarks.push(`Left out the last ${counted(unused.length, "column")}, for which there is no place. Paste them with their names.`);
  const absent = columns.filter((column, place) => !places.includes(place) && !column.counts).map(({ name }) => name);
  if (header && width > 1 && absent.length) remarks.push(`Nothing was pasted for ${listed(absent)}.`);
  const rows = below.map((cells) => new Map(places.flatMap((place, n) => (isUsed(n) ? [[place, cells[n] ?? ""]] : []))));
  return { rows, remarks, header: Boolean(header), width };
}

const widthOf = (rows) => rows.reduce((most, cells) => Math.max(most, cells.length), 0);

function headerPlace(rows, columns) {
  const least = Math.min(2, widthOf(rows));
  const top = rows.findIndex((cells, n) => n <= TITLE_LINES && cells.filter(Boolean).length >= least);
  return top >= 0 && isHeader(rows.slice(top), columns) ? top : -1;
}

// A spreadsheet puts tabs between cells. A comma may be part of a number, so it divides only what then makes rows.
function splitCells(text, columns, left) {
  const makesRows = (rows) => {
    const width = widthOf(rows);
    const isWhole = width === columns.length && rows.length * width > 2;
    const isPlain = isWhole || (rows.length > 1 && columns[0].type !== "number");
    const even = left === 0 && rows.every((cells) => cells.length === width);
    return width > 1 && (headerPlace(rows, columns) >= 0 || (even && isPlain));
  };
  const others = text.includes("\t") ? [] : [";", ","];
  return others.map((mark) => rowsOf(text, mark)).find(makesRows) ?? rowsOf(text, "\t");
}

// A quote counts only around a whole cell, which may then hold separators and line breaks.
function rowsOf(text, mark) {
  const cell = new RegExp(`(?: *"((?:[^"]|"")*)" *|([^${mark}\\n]*))(${mark}|\\n)`, "gy");
  const rows = [[]];
  for (const [, quoted, plain, end] of `${text.replace(/\r\n?/g, "\n").trimEnd()}\n`.matchAll(cell)) {
    rows.at(-1).push((quoted?.replaceAll('""', '"') ?? plain).trim());
    if (end === "\n") rows.push([]);
  }
  rows.pop();
  return widthOf(rows) > 1 ? rows.filter((cells) => cells.some(Boolean)) : rows; // In one column, an empty line is a missing value.
}
