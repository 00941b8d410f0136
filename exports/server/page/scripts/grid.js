// An editable table, for a field that has `columns`.
import { button, make, quiet, scrolling, wrapped } from "./dom.js";
import { counted } from "./format.js";
import { cellInput, cellValue, titleOf } from "./inputs.js";
import { readPaste } from "./paste.js";

const MOST_CELLS = 50_000; // Each is an input, and a browser slows down on more.

// `examples` holds objects, or lists in the order of the columns.
export function grid({ name, columns, noun = "row", hint = "" }, examples, leaving) {
  const body = make("tbody", {});
  const said = make("p", { className: "note", role: "status", hidden: true });
  const madeUp = new Set(); // The example's rows, until they are edited.
  const idPlace = columns.findIndex((column) => column.counts);
  const inputsOf = (row) => [...row.querySelectorAll("input, select, textarea")];
  const idOf = (row) => inputsOf(row)[idPlace]?.value.trim();
  const say = (sentences) => Object.assign(said, { textContent: sentences.join(" "), hidden: !sentences.length });
  const announce = (detail) => dispatchEvent(new CustomEvent(`grid ${name}`, { detail }));

  function addRow(values = {}) {
    const inputs = columns.map((column, place) => cellInput(column, values[Array.isArray(values) ? place : column.name]));
    const remove = button("×", () => {
      row.remove();
      if (![...body.rows].some((other) => idOf(other) === idOf(row))) announce({ removed: idOf(row) });
      adding.focus();
      changed();
    });
    const cells = [...inputs, remove].map((control) => make("td", {}, control));
    const row = make("tr", { oninput: () => madeUp.delete(row) }, make("th", { scope: "row" }), ...cells);
    body.append(row);
    return row;
  }

  // Gives each row that has no id one above all the others, so that no edge comes to mean another node.
  let nextId = 0;
  function giveIds(rows) {
    const numbers = rows.map((row) => Number(idOf(row) || NaN)).filter(Number.isSafeInteger);
    nextId = numbers.reduce((next, id) => Math.max(next, id + 1), nextId);
    for (const row of rows.filter((one) => idOf(one) === "")) inputsOf(row)[idPlace].value = nextId++;
  }

  function relabel() {
    [...body.rows].forEach((row, place) => {
      const title = `${noun} ${idOf(row) ?? place + 1}`;
      row.cells[0].textContent = idPlace < 0 ? place + 1 : "";
      row.querySelector("button").ariaLabel = `Remove ${title}`;
      inputsOf(row).forEach((input, column) => (input.ariaLabel = `${columns[column].name}, ${title}`));
    });
  }

  function changed(sentences = []) {
    if (idPlace >= 0) giveIds([...body.rows]);
    relabel();
    say(sentences);
    body.dispatchEvent(new Event("input", { bubbles: true }));
  }

  // Whole rows replace the grid. Other cells fill it from the focus on, once the made-up rows are gone.
  function take({ rows, remarks, whole, filled }, focus) {
    if (rows.length * columns.length > MOST_CELLS) return say([`Nothing was pasted: this form holds ${counted(MOST_CELLS, "cell")} at most.`]);
    const column = focus ? inputsOf(focus.closest("tr")).indexOf(focus) : 0;
    const above = [...body.rows].slice(0, focus?.closest("tr").sectionRowIndex ?? 0).filter((row) => !madeUp.has(row));
    const replaces = whole || !focus || (filled && !above.length);
    for (const row of replaces ? [...body.rows] : madeUp) row.remove();
    if (!body.rows.length) nextId = 0;
    const [kept, top] = [[...body.rows], replaces ? 0 : above.length];
    rows.forEach((cells, down) => {
      const inputs = inputsOf(kept[top + down] ?? addRow());
      for (const [place, text] of cells) fill(inputs[place], text);
    });
    announce({ pasted: true });
    changed([`Pasted ${counted(rows.length, noun)}.`, ...remarks]);
    if (focus) (body.rows[top] ? inputsOf(body.rows[top])[column] : adding).focus();
  }

  body.onchange = relabel;
  body.onpaste = (event) => {
    if (!event.target.matches("input, select")) return;
    const pasted = readPaste(event.clipboardData.getData("text"), columns, event.target.closest("td").cellIndex - 1);
    if (pasted.single) return;
    event.preventDefault();
    take(pasted, event.target);
  };
  // A list takes no paste, an empty grid has no cell, and a phone's keyboard may type what it pastes.
  const box = make("textarea", { rows: 1, className: "paste", placeholder: "Paste rows here", ariaLabel: `Paste ${name} here` });
  box.oninput = ({ inputType }) => {
    if (inputType !== "insertFromPaste" && !/[\t\n]/.test(box.value)) return;
    take(readPaste(box.value, columns, 0));
    box.value = "";
  };

  // Rows that refer to another grid's go with the row that they name, and made-up ones with the made-up.
  for (const other of new Set(columns.map(({ refers }) => refers).filter(Boolean))) {
    const follow = ({ detail: { removed, pasted } }) => {
      const names = (row) => inputsOf(row).some((input, n) => columns[n].refers === other && input.value.trim() === removed);
      const gone = [...body.rows].filter((row) => (pasted ? madeUp.has(row) : names(row)));
      for (const row of gone) row.remove();
      if (gone.length) changed(pasted ? [] : [`Removed ${counted(gone.length, noun)} of “${removed}”.`]);
    };
    addEventListener(`grid ${other}`, follow, { signal: leaving });
  }

  const readRow = (row) => Object.fromEntries(inputsOf(row).map((input, n) => [columns[n].name, cellValue(columns[n], input)]));
  const adding = button(`Add ${noun}`, () => {
    const last = body.rows.length ? readRow(body.lastChild) : {};
    const row = addRow(columns.map((column) => (column.unique ? null : last[column.name])));
    changed();
    inputsOf(row)[0]?.focus();
  });
  for (const values of examples) madeUp.add(addRow(values));
  changed();

  const titles = [idPlace < 0 ? noun : "", ...columns.map(titleOf)].map((title) => make("th", { scope: "col" }, wrapped(title)));
  const table = make("table", { className: "grid" }, make("thead", {}, make("tr", {}, ...titles, make("td", {}))), body);
  const advice = quiet(`These values are made up. Paste your own from a spreadsheet, with the columns' names. ${hint}`);
  const skip = Object.assign(button(`Skip the ${name}`, () => adding.focus()), { className: "plain skip" });
  const parts = [make("legend", {}, name), advice, skip, scrolling(name, table), make("div", { className: "actions" }, adding, box), said];
  body.addEventListener("input", () => advice.replaceChildren(hint), { once: true });
  return {
    element: make("fieldset", { className: "wide" }, ...parts),
    read: () => [...body.rows].map(readRow),
    locate({ field, row, table: source = "" }) {
      const input = body.rows[row] && inputsOf(body.rows[row])[columns.findIndex((column) => column.name === field)];
      return input && { input, title: input.ariaLabel, sure: source.includes(noun) };
    },
  };
}

// What a list or a date's picker cannot hold is kept as it was written, for the server to read.
function fill(input, text) {
  input.value = text;
  if (input.value || !text) return;
  if (input.matches("select")) input.add(new Option(text, text));
  else input.type = "text";
  input.value = text;
}
