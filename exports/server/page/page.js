// Names and answers are users' text. They reach the page as text nodes only, never as markup.
// Addresses are relative, so the page works wherever the app is mounted.
const $ = (id) => document.getElementById(id);
const SHOWN = 12; // Classes. Ten times as many positions are shown.
let models = [];

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

async function call(path, body) {
  const headers = $("key").value ? { Authorization: `Bearer ${$("key").value}` } : {};
  const response = await fetch(path, body ? { method: "POST", headers, body } : { headers });
  $("unlock").hidden = response.status !== 401;
  const value = await response.json();
  if (!response.ok) throw new Error(value.error);
  return value;
}

const attempt = (action) => async (event) => {
  event?.preventDefault();
  try {
    await action();
  } catch (error) {
    $("answer").replaceChildren(make("p", { className: "error" }, error.message));
  }
};

const dataUrl = (file) => new Promise((resolve, reject) => {
  const reader = Object.assign(new FileReader(), { onerror: reject });
  reader.onload = () => resolve(reader.result);
  reader.readAsDataURL(file);
});

// Returns the field's label, and a function that reads its value.
function control(field, value) {
  if (field.type === "image") {
    const input = make("input", { type: "file", accept: "image/*", required: true });
    const preview = make("img", { alt: "", hidden: true });
    const read = () => dataUrl(input.files[0]);
    input.onchange = attempt(async () => Object.assign(preview, { src: await read(), hidden: false }));
    return [make("label", { className: "wide" }, field.name, input, preview), read];
  }
  let input = make("input", { type: field.type === "date" ? "date" : "text", placeholder: "missing" });
  if (field.type === "text") input = make("textarea", { rows: 4 });
  if (field.type === "choice") {
    input = make("select", {}, ...field.choices.map((name) => new Option(name, name)));
    input.append(new Option("(missing)", ""));
  }
  input.value = value;
  const className = field.type === "text" ? "wide" : "";
  return [make("label", { className }, field.name, input), () => input.value || null];
}

function bar(name, share) {
  const fill = make("div", { className: "fill" });
  fill.style.width = `${100 * share}%`;
  const parts = [make("span", {}, name), make("div", { className: "track" }, fill)];
  return make("div", { className: "bar" }, ...parts, make("span", {}, `${(100 * share).toFixed(1)}%`));
}

const figure = (value) => typeof value === "number"
  ? value.toLocaleString("en", { maximumSignificantDigits: Math.abs(value) < 1e4 ? 4 : 7 })
  : value;

function shown(answer) {
  const { prediction, probabilities, percentile, ...others } = answer;
  if (Array.isArray(prediction)) {
    const names = Object.values(others).find((list) => typeof list[0] === "string");
    const rows = prediction.slice(0, 10 * SHOWN).map((value, place) => {
      const text = `${names?.[place] ?? place}: ${figure(value)}`;
      return probabilities ? bar(text, probabilities[place][value]) : make("div", {}, text);
    });
    const rest = prediction.length - rows.length;
    return rest ? [...rows, make("p", { className: "quiet" }, `and ${rest} more`)] : rows;
  }
  const ranked = Object.entries(probabilities ?? {}).sort((a, b) => b[1] - a[1]).slice(0, SHOWN);
  if (percentile !== undefined) ranked.push(["stranger than", percentile / 100]);
  return [make("h2", {}, figure(prediction)), ...ranked.map(([name, share]) => bar(name, share))];
}

function open(model) {
  document.title = $("name").textContent = model.name;
  const target = model.target ? ` “${model.target}”` : "";
  $("about").textContent = `${model.family}, to ${model.task}${target} from ${model.kind} data`;
  const controls = model.fields.map((field) => control(field, model.example[field.name]));
  const editor = make("textarea", { className: "code", rows: 16, value: JSON.stringify(model.example, null, 2) });
  const labels = controls.map(([label]) => label);
  $("fields").replaceChildren(...(labels.length ? labels : [make("label", { className: "wide" }, "The example, as JSON", editor)]));
  $("answer").replaceChildren(make("p", { className: "quiet" }, "The answer will appear here."));
  $("form").hidden = false;
  $("calling").hidden = true;
  $("form").onsubmit = attempt(async () => {
    const values = await Promise.all(controls.map(([, read]) => read()));
    const example = Object.fromEntries(model.fields.map((field, place) => [field.name, values[place]]));
    const body = controls.length ? JSON.stringify(example) : editor.value;
    const path = `models/${encodeURIComponent(model.name)}/predict`;
    $("answer").replaceChildren(...[await call(path, body)].flat().flatMap(shown));
    $("request").textContent = `POST ${new URL(path, location)}\n\n${body.slice(0, 2000)}`;
    $("calling").hidden = false;
  });
}

const start = attempt(async () => {
  models = await call("models");
  $("model").replaceChildren(...models.map((model) => new Option(model.name)));
  $("choosing").hidden = models.length < 2;
  open(models[0]);
});
$("model").onchange = () => open(models[$("model").selectedIndex]);
$("unlock").onsubmit = start;
start();
