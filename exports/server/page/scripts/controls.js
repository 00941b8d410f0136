// The controls of a model's form, one for each of its `fields`. A control has:
//   element        what goes on the page
//   read()         its value for the request, or a promise of it
//   locate(error)  the input that an error is about and its title, if it is one of this control's
//   captions()     only if it holds several examples: a node that tells which each is
import { make, quiet } from "./dom.js";
import { grid } from "./grid.js";
import { cellInput, cellValue } from "./inputs.js";

export function control(plugins, field, value, leaving) {
  const own = plugins.findLast(({ controls = {} }) => Object.hasOwn(controls, field.type));
  if (own) return own.controls[field.type](field, value, leaving);
  if (field.columns) return grid(field, value);
  return field.each_line ? lines(field, value) : cell(field, value);
}

export function labelled(field, input, ...others) {
  const label = make("label", {}, make("span", {}, field.name), input);
  const wide = field.wide || ["text", "json"].includes(field.type) ? " wide" : field.has_time ? " double" : "";
  const isNamed = (error) => (error.field ? error.field === field.name : error.message.includes(`'${field.name}'`));
  return {
    element: make("div", { className: `field${wide}` }, label, ...others),
    locate: (error) => (isNamed(error) ? { input, title: field.name } : null),
  };
}

function cell(field, value) {
  const input = cellInput(field, value);
  return { ...labelled(field, input), read: () => cellValue(field, input) };
}

function lines(field, value) {
  const input = Object.assign(cellInput(field, value), { required: true });
  const read = () => input.value.split("\n").map((line) => line.trim()).filter(Boolean);
  const captions = () => read().map((line) => make("code", {}, line));
  return { ...labelled(field, input, quiet("One on each line.")), read, captions };
}
