// Makes elements. A child that is a string becomes a text node, and one that is null is left out.

export const byId = (id) => document.getElementById(id);

// Logs hold codes that colour a terminal, and messages spell them out.
const plain = (child) => (typeof child === "string" ? child.replace(/(\x1b|\\x1b)\[[\d;?]*[A-Za-z]/g, "") : child);

const present = (children) => children.filter((child) => child !== null && child !== undefined).map(plain);

export const option = (value) => new Option(plain(value), value);

export const isLong = (text) => typeof text === "string" && text.length > 16;

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...present(children));
  return element;
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

export const quiet = (text) => make("p", { className: "quiet" }, text);

export const note = (text) => make("p", { className: "note" }, text);

export const button = (text, onclick) => make("button", { type: "button", className: "plain", onclick }, text);

export const folded = (title, ...children) => make("details", {}, make("summary", {}, title), ...children);

// A box that scrolls needs the focus, or a keyboard could not move it.
export const scrolling = (label, ...children) =>
  make("div", { className: "scroll", tabIndex: 0, role: "group", ariaLabel: label }, ...children);

// Returns a cell's content. A long text is wrapped and never cut, since names may differ only at their ends.
export const wrapped = (content) => (isLong(content) ? make("div", { className: "wrapped" }, content) : content);

// Returns a table in a box that scrolls. `classOf` takes a column's number.
export function table(label, header, rows, classOf = () => "") {
  const line = (tag, cells) => make("tr", {}, ...cells.map((cell, column) => make(tag, { className: classOf(column) }, wrapped(cell))));
  const body = make("tbody", {}, ...rows.map((cells) => line("td", cells)));
  return scrolling(label, make("table", {}, make("thead", {}, line("th", header)), body));
}

export function download(name, ...parts) {
  const href = URL.createObjectURL(new Blob(parts));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const dataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} could not be read. Choose it again.`));
    reader.readAsDataURL(file);
  });

// Has `take` called with the files that are dropped anywhere on the page, until `leaving` aborts.
export function onDrop(take, leaving) {
  const forFiles = (act) => (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", event.type === "dragover");
    act?.(event.dataTransfer.files);
  };
  addEventListener("dragover", forFiles(), { signal: leaving });
  addEventListener("dragleave", forFiles(), { signal: leaving });
  addEventListener("drop", forFiles(take), { signal: leaving });
}
