// The section in which one tries an example: the form, and its answer.
import { drawAnswer } from "./answer.js";
import { control } from "./controls.js";
import { make, note } from "./dom.js";
import { drawEffects } from "./effects.js";
import { Outcome } from "./outcome.js";
import { post, routeOf } from "./server.js";
import { jsonSnippets } from "./snippets.js";

const LONG_FORM = 24; // With more fields than this, they scroll, so that the answer stays in sight.

// Returns a field's value in the example. One that has a list for each column is turned into rows.
function startOf({ name, columns }, example) {
  if (name in example || !columns) return example[name];
  const lists = columns.map((column) => example[column.name]);
  const length = Math.max(...lists.filter(Array.isArray).map((list) => list.length));
  return Array.from({ length }, (_, step) => lists.map((list) => (Array.isArray(list) ? list[step] : list)));
}

export function exampleSection(model, leaving) {
  const controls = model.fields.map((field) => control(model.plugins, field, startOf(field, model.example), leaving));
  const fields = make("div", { className: controls.length > LONG_FORM ? "fields long" : "fields" });
  for (const { element } of controls) fields.append(element);
  const form = make("form", {}, fields, make("button", {}, "Predict"));
  const outcome = new Outcome(leaving, "The answer will appear here.");
  const calling = make("div", { className: "calling" });

  async function* predict(signal) {
    const values = await Promise.all(controls.map(({ read }) => read()));
    // A control with several lines or files makes an example of each. The others' values go in all.
    const captions = controls.find((one) => one.captions)?.captions() ?? [];
    const valueOf = (place, number) => (controls[place].captions ? (values[place][number] ?? null) : values[place]);
    const nth = (_, number) => Object.fromEntries(model.fields.map(({ name }, place) => [name, valueOf(place, number)]));
    const examples = Array.from({ length: captions.length || 1 }, nth);
    const sent = examples.length === 1 ? examples[0] : examples;
    const ask = (action) => post(model, routeOf(model, action), JSON.stringify(sent), signal);

    const answers = [await ask("predict")].flat();
    calling.replaceChildren(jsonSnippets(routeOf(model, "predict"), sent));
    const notes = (answers[0].notes ?? []).map(note); // They are of the whole request.
    const drawn = answers.map(({ notes: _, ...answer }, place) => drawAnswer(model, examples[place], answer));
    const card = (parts, place) => make("div", { className: "card" }, make("p", { className: "caption" }, captions[place]), ...parts);
    yield [...notes, ...(drawn.length === 1 ? drawn[0] : drawn.map(card))];
    if (!model.explains || examples.length > 1) return;
    const unexplained = (error) => [note(`The answer stands, but it could not be explained. ${error.message}`)];
    yield ask("explain").then((effects) => drawEffects(effects, sent), unexplained);
  }

  function markField(error) {
    const places = controls.map(({ locate }) => locate(error)).filter(Boolean);
    if (!places.length) return { text: error.message };
    const { input, title, problem = error.problem } = places.find(({ sure }) => sure) ?? places[0];
    const text = input.files ? `${title} ${problem}` : `${title}: ${problem}`;
    input.ariaInvalid = true;
    input.setAttribute("aria-describedby", "fault");
    input.closest(".field, fieldset").append(make("p", { id: "fault", className: "error" }, input.closest("fieldset") || input.files ? text : problem));
    return { text, input };
  }

  function forget() {
    calling.replaceChildren();
    form.querySelector("#fault")?.remove();
    form.querySelector("[aria-invalid]")?.removeAttribute("aria-describedby");
    form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
  }

  form.oninput = () => {
    forget();
    outcome.outdate();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    forget();
    outcome.show(predict, markField);
  };
  return make("section", { id: "example" }, make("h2", {}, "Try an example"), make("div", { className: "sides" }, form, outcome.element), calling);
}
