// An editable table, for a field that has `columns`.
import { button, make, option, quiet, scrolling, wrapped } from "./dom.js";
import { counted } from "./format.js";
import { cellInput, cellValue, titleOf } from "./inputs.js";
import { readPaste } from "./paste.js";

const MOST_CELLS = 50_000; // Each is an input, and a browser slows down on more.

// `examples` holds objects, or lists in the order of the columns.
export function grid(field, examples, leaving) {
  const { name, columns, noun = "row", hint = "" } = field;
  const body = make("tbody", {});
  const said = make("p", { className: "note", role: "status", hidden: true });
  const madeUp = new Set(); // The example's rows, until they are edited.
  const idPlace = columns.findIndex((column) => column.counts);
  const inputsOf = (row) => [...row.querySelectorAll("input, select, textarea")];
  const idOf = (row) => inputsOf(row)[idPlace]?.value.trim();
  const titleOfRow = (row) => `${noun} ${idOf(row) || row.sectionRowIndex + 1}`;
  const announce = (detail) => dispatchEvent(new CustomEvent(`grid ${name}`, { detail }));

  function say(sentences, ...buttons) {
    said.replaceChildren(sentences.join(" "), ...buttons);
    said.hidden = !sentences.length;
  }

  // Tells the grids that refer to this one that an id is gone or has changed. As on the server, case counts only if it must.
  function release(row, id, renamed) {
    const others = [...body.rows].filter((other) => other !== row).map((other) => other.dataset.id);
    const fold = others.some((other) => other.toLowerCase() === id.toLowerCase()) ? String : (text) => text.toLowerCase();
    if (!others.includes(id)) announce({ id, renamed, matches: (text) => fold(text.trim()) === fold(id) });
  }

  function addRow(values = {}) {
    const inputs = columns.map((column, place) => cellInput(column, values[Array.isArray(values) ? place : column.name]));
    const remove = button("×", () => {
      row.remove();
      if (idPlace >= 0) release(row, row.dataset.id);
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
    for (const row of rows) row.dataset.id = idOf(row);
  }

  function relabel() {
    [...body.rows].forEach((row, place) => {
      const title = titleOfRow(row);
      row.cells[0].textContent = place + 1;
      row.querySelector("button").ariaLabel = `Remove ${title}`;
      inputsOf(row).forEach((input, column) => (input.ariaLabel = `${columns[column].name}, ${title}`));
    });
  }

  function changed(sentences = [], ...buttons) {
    if (idPlace >= 0) giveIds([...body.rows]);
    relabel();
    say(sentences, ...buttons);
    body.dispatchEvent(new Event("input", { bubbles: true }));
  }

  // The made-up rows go. Then several columns under a header replace the rest, and other cells fill in from the focus on,
  // or else from the end.
  function take({ rows, remarks, header, width, refusal }, focus) {
    if (refusal) return say([`Nothing was pasted. ${refusal}`]);
    if (rows.length * columns.length > MOST_CELLS) return say([`Nothing was pasted. This form holds ${counted(MOST_CELLS, "cell")} at most.`]);
    const own = [...body.rows].filter((row) => !madeUp.has(row));
    const before = own.map((row) => inputsOf(row).map(({ value }) => value));
    const [column, from] = focus ? [focus.closest("td").cellIndex - 1, focus.closest("tr").sectionRowIndex] : [0, Infinity];
    const top = header ? 0 : own.filter((row) => row.sectionRowIndex < from).length;
    const kept = header && width > 1 ? [] : own;
    body.replaceChildren(...kept);
    if (!kept.length) nextId = 0;
    rows.forEach((cells, down) => fillRow(kept[top + down] ?? addRow(), cells));
    announce({ pasted: true });
    const undo = button("Undo", () => {
      body.replaceChildren();
      for (const texts of before) fillRow(addRow(), texts.entries());
      changed();
      adding.focus();
    });
    const among = !own.length ? "" : kept.length ? `, which makes ${body.rows.length}` : `, in place of ${own.length}`;
    changed([`Pasted ${counted(rows.length, noun)}${among}.`, ...remarks], ...(own.length ? [" ", undo] : []));
    if (focus) inputsOf(body.rows[top])[column].focus();
  }

  function fillRow(row, cells) {
    const inputs = inputsOf(row);
    for (const [place, text] of cells) fill(inputs[place], text);
  }

  body.onchange = ({ target }) => {
    const row = target.closest("tr");
    const [earlier, id] = [row.dataset.id, idOf(row)];
    if (id && ![...body.rows].some((other) => other.dataset.id === id)) release(row, earlier, (row.dataset.id = id));
    relabel();
  };
  body.addEventListener("focusin", ({ target }) => target.scrollIntoView({ block: "nearest", inline: "nearest" }));
  // A list and a date's picker take no paste themselves, so it may come to the page.
  function onPaste(event) {
    const input = [event.target, document.activeElement].find((one) => body.contains(one) && one.matches("input, select"));
    if (!input) return;
    const text = event.clipboardData.getData("text");
    const pasted = readPaste(text, field, input.closest("td").cellIndex - 1);
    const isOneCell = pasted.width === 1 && pasted.rows.length === 1 && !pasted.header;
    if (isOneCell && input.type === "text") return;
    event.preventDefault();
    if (!isOneCell) return take(pasted, input);
    fill(input, text.trim());
    input.dispatchEvent(new Event("input", { bubbles: true }));
  }
  addEventListener("paste", onPaste, { signal: leaving });
  // An empty grid has no cell, and a phone's keyboard may type what it pastes.
  const box = make("textarea", { rows: 1, className: "paste", placeholder: "Paste rows here", ariaLabel: `Paste ${name} here` });
  box.oninput = ({ inputType }) => {
    if (inputType !== "insertFromPaste" && !/[\t\n]/.test(box.value)) return;
    if (box.value.trim()) take(readPaste(box.value, field, 0));
    box.value = "";
  };

  // Rows that refer to another grid's follow the row that they name, and made-up ones go with the made-up.
  for (const other of new Set(columns.map(({ refers }) => refers).filter(Boolean))) {
    const follow = ({ detail: { id, renamed, matches, pasted } }) => {
      const naming = (row) => inputsOf(row).filter((input, n) => columns[n].refers === other && matches(input.value));
      const rows = [...body.rows].filter((row) => (pasted ? madeUp.has(row) : naming(row).length));
      if (renamed) return rows.flatMap(naming).forEach((input) => (input.value = renamed));
      for (const row of rows) row.remove();
      if (rows.length) changed(pasted ? [] : [`Removed ${counted(rows.length, noun)} of “${id}”.`]);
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

  const titles = [idPlace < 0 ? noun : "row", ...columns.map(titleOf)].map((title) => make("th", { scope: "col" }, wrapped(title)));
  const table = make("table", { className: "grid" }, make("thead", {}, make("tr", {}, ...titles, make("td", {}))), body);
  const advice = quiet(`These values are made up. Paste your own from a spreadsheet, with the columns' names. ${hint}`);
  const skip = Object.assign(button(`Skip the ${name}`, () => adding.focus()), { className: "plain skip" });
  const parts = [make("legend", {}, name), advice, skip, scrolling(name, table), make("div", { className: "actions" }, adding, box), said];
  body.addEventListener("input", () => advice.replaceChildren(hint), { once: true });
  return {
    element: make("fieldset", { className: "wide" }, ...parts),
    read: () => [...body.rows].map(readRow),
    locate({ field: column, row, table: source = "", problem }) {
      const input = body.rows[row] && inputsOf(body.rows[row])[columns.findIndex((one) => one.name === column)];
      // The server counts rows from 0.
      const renumbered = problem?.replace(/(?<= (?:in|of) row )\d+/, (other) => Number(other) + 1);
      return input && { input, title: input.ariaLabel, sure: source.includes(noun), problem: renumbered };
    },
  };
}

// What a list or a date's picker cannot hold is kept as it was written, for the server to read.
function fill(input, text) {
  input.value = text;
  if (input.value || !text) return;
  if (input.matches("select")) input.add(option(text));
  else input.type = "text";
  input.value = text;
}
