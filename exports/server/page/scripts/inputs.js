// The input for one cell: a number, a date, a choice, some text, or any JSON.
import { make, option } from "./dom.js";
import { unitHint } from "./format.js";

export const titleOf = ({ name, unit }) => (unit ? `${name} (${unitHint(unit)})` : name);

export function cellInput(field, value) {
  let input;
  if (field.type === "choice") {
    input = make("select", {}, ...field.choices.map(option), new Option("(missing)", ""));
  } else if (field.type === "date") {
    input = make("input", field.has_time ? { type: "datetime-local", step: 1 } : { type: "date" });
  } else if (["text", "json"].includes(field.type)) {
    input = make("textarea", { rows: 4, dir: "auto", spellcheck: field.type === "text" && !field.each_line });
  } else {
    // Not type=number: the server also reads 1,5 and 48%, and says what is wrong with the rest.
    input = make("input", { type: "text", className: field.type, placeholder: "missing", autocomplete: "off" });
  }
  if (field.type === "json") value = JSON.stringify(value);
  input.value = field.usually_missing ? "" : (value ?? "");
  return input;
}

// Returns a cell as JSON has it. Anything but a plain number is left for the server to read.
export function cellValue(field, { value }) {
  if (value.trim() === "") return null;
  if (field.type === "json") return parsed(value);
  const plain = field.type === "number" && Number.isFinite(Number(value)) && String(Number(value)) === value;
  return plain ? Number(value) : value;
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
