// The controls of a model's form, one for each of its `fields`. A control has:
//   element        what goes on the page
//   read()         its value for the request, or a promise of it
//   locate(error)  the input that an error is about and its title, if it is one of this control's; `sure` if it can be no other's
//   captions()     only if it holds several examples: a node that tells which each is
import { isLong, make, quiet } from "./dom.js";
import { grid } from "./grid.js";
import { cellInput, cellValue, titleOf } from "./inputs.js";

const CUT = 28; // Characters.

export function control(plugins, field, value, leaving) {
  const own = plugins.findLast(({ controls = {} }) => Object.hasOwn(controls, field.type));
  if (own) return own.controls[field.type](field, value, leaving);
  if (field.columns) return grid(field, value, leaving);
  return field.each_line ? lines(field, value) : cell(field, value);
}

export function labelled(field, input, ...others) {
  const label = make("label", {}, make("span", {}, titleOf(field)), input);
  const wide = field.wide || ["text", "json"].includes(field.type) ? " wide" : field.has_time || field.choices?.some(isLong) ? " double" : "";
  return {
    element: make("div", { className: `field${wide}` }, label, ...others),
    locate: (error) => (error.field === field.name ? { input, title: input.files?.[error.row]?.name ?? field.name } : null),
  };
}

function cell(field, value) {
  const input = cellInput(field, value);
  // A closed list cuts a long choice short, so that is also written out below it.
  const whole = field.choices?.some((choice) => choice.length > CUT) ? quiet("") : null;
  if (whole) (input.oninput = () => (whole.textContent = input.value.length > CUT ? input.value : ""))();
  return { ...labelled(field, input, whole), read: () => cellValue(field, input) };
}

function lines(field, value) {
  const input = Object.assign(cellInput(field, value), { required: true });
  const read = () => input.value.split("\n").map((line) => line.trim()).filter(Boolean);
  const captions = () => read().map((line) => make("code", {}, line));
  return { ...labelled(field, input, quiet("One on each line.")), read, captions };
}
