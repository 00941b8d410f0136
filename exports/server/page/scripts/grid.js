// An editable table, for a field that has `columns`.
import { button, make, quiet, scrolling } from "./dom.js";
import { cellInput, cellValue } from "./inputs.js";

// `rows` holds objects, or lists in the order of the columns.
export function grid({ name, columns, noun = "row", first = 1, hint = "You can paste cells from a spreadsheet." }, rows) {
  const body = make("tbody", {});
  const inputsOf = (row) => [...row.querySelectorAll("input, select, textarea")];

  function addRow(values = {}) {
    const inputs = columns.map((column, place) => cellInput(column, values[Array.isArray(values) ? place : column.name]));
    const remove = button("×", () => {
      row.remove();
      adding.focus();
      changed();
    });
    const cells = [...inputs, remove].map((control) => make("td", {}, control));
    const row = make("tr", {}, make("th", { scope: "row" }), ...cells);
    body.append(row);
    return row;
  }

  function changed() {
    [...body.rows].forEach((row, place) => {
      const title = `${noun} ${first + place}`;
      row.cells[0].textContent = first + place;
      row.querySelector("button").ariaLabel = `Remove ${title}`;
      inputsOf(row).forEach((input, column) => (input.ariaLabel = `${columns[column].name}, ${title}`));
    });
    body.dispatchEvent(new Event("input", { bubbles: true }));
  }

  // Cells from a spreadsheet fill the grid from the focus on. With a header, they replace it, by name.
  body.onpaste = (event) => {
    const lines = event.clipboardData.getData("text").replace(/[\r\n]+$/, "").split(/\r?\n/);
    if (!event.target.matches("input, select")) return;
    const left = event.target.closest("td").cellIndex - 1;
    const placeOf = (title) => columns.findIndex((column) => column.name.toLowerCase() === title.toLowerCase());
    const isHeader = (cells) => cells.some((cell) => placeOf(cell) >= 0);
    const pasted = splitCells(lines, (cells) => isHeader(cells) || (left === 0 && cells.length === columns.length));
    if (pasted.flat().length < 2) return;
    event.preventDefault();
    const [hasHeader, named] = [isHeader(pasted[0]), pasted[0].map(placeOf)];
    const top = hasHeader ? 0 : event.target.closest("tr").sectionRowIndex;
    if (hasHeader) body.replaceChildren();
    pasted.slice(hasHeader ? 1 : 0).forEach((cells, down) => {
      const inputs = inputsOf(body.rows[top + down] ?? addRow());
      cells.forEach((cell, across) => fill(inputs[hasHeader ? named[across] : left + across], cell));
    });
    changed();
  };

  const readRow = (row) => Object.fromEntries(inputsOf(row).map((input, n) => [columns[n].name, cellValue(columns[n], input)]));
  const adding = button(`Add ${noun}`, () => {
    const last = body.rows.length ? readRow(body.lastChild) : {};
    const row = addRow(columns.map((column) => (column.unique ? null : last[column.name])));
    changed();
    inputsOf(row)[0]?.focus();
  });
  rows.forEach((values) => addRow(values));
  changed();

  const titles = [noun, ...columns.map((column) => column.name)].map((title) => make("th", { scope: "col" }, title));
  const table = make("table", { className: "grid" }, make("thead", {}, make("tr", {}, ...titles, make("td", {}))), body);
  const actions = make("div", { className: "actions" }, adding, quiet(hint));
  return {
    element: make("fieldset", { className: "wide" }, make("legend", {}, name), scrolling(name, table), actions),
    read: () => [...body.rows].map(readRow),
    locate({ field, row }) {
      const input = body.rows[row] && inputsOf(body.rows[row])[columns.findIndex((column) => column.name === field)];
      return input && { input, title: input.ariaLabel };
    },
  };
}

// A spreadsheet puts tabs between cells. A comma may be part of a number, so it divides a line only into what `isRow`.
function splitCells(lines, isRow) {
  const split = (line, mark) =>
    line.split(new RegExp(`${mark}(?=(?:[^"]*"[^"]*")*[^"]*$)`)).map((cell) => cell.trim().replace(/^"(.*)"$/, "$1"));
  const marks = lines.length > 1 && !lines[0].includes("\t") ? [";", ","] : [];
  const mark = marks.find((one) => lines[0].includes(one) && isRow(split(lines[0], one))) ?? "\t";
  return lines.map((line) => split(line, mark));
}

// What a list or a date's picker cannot hold is kept as it was written, for the server to read.
function fill(input, text) {
  if (!input) return;
  input.value = text;
  if (input.value || !text) return;
  if (input.matches("select")) input.add(new Option(text, text));
  else input.type = "text";
  input.value = text;
}
