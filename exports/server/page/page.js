// The page's entry: loads the models, and shows the one that the address names.
// Names and answers are users' text. They reach the page as text nodes only, never as markup.
import { byId, button, download, make } from "./scripts/dom.js";
import { exampleSection } from "./scripts/example.js";
import { hasKey, onKeyEntered, request } from "./scripts/server.js";
import { uploadSection } from "./scripts/upload.js";

let models = [];
let shown = null; // The model on the screen, and the controller that ends its requests.

const addressOf = (model) => `#${encodeURIComponent(model.name)}`;

function show() {
  if (!models.length) return;
  const { hash } = location;
  const model = hash ? models.find((one) => [addressOf(one), `#${one.name}`].includes(hash)) : models[0];
  if (model && model === shown?.model) return;
  shown?.leaving.abort();
  shown = { model, leaving: new AbortController() };
  byId("model").selectedIndex = models.indexOf(model);
  byId("choosing").hidden = models.length < 2 && Boolean(model);
  document.title = byId("name").textContent = model?.name ?? "mltk";
  byId("about").textContent = model ? describe(model) : "";
  if (!model) {
    byId("main").replaceChildren(make("p", { className: "error" }, `There is no model “${hash.slice(1)}” here. Choose one above.`));
    return;
  }
  history.replaceState(null, "", addressOf(model));
  const sections = model.uploads ? [exampleSection, uploadSection] : [exampleSection];
  const drawn = model.trouble ? [make("p", { className: "error" }, model.trouble)] : sections.map((section) => section(model, shown.leaving.signal));
  byId("main").replaceChildren(...drawn);
}

// Adds the modules that a model's kind and head bring. One that fails spoils no other model.
async function withPlugins(model) {
  try {
    return { ...model, plugins: await Promise.all(model.scripts.map((path) => import(`./${path}`))) };
  } catch (error) {
    return { ...model, trouble: `A plugin's script did not load (${error.message}).` };
  }
}

function describe({ family, kind, target }) {
  return `${target ? `Predicts “${target}”` : "Has no target"} · ${kind} · ${family}`;
}

async function loadModels() {
  byId("trouble").replaceChildren();
  try {
    const listed = await Promise.all((await (await request("models")).json()).map(withPlugins));
    if (models.length) return; // This only tried a new key, and the form stays as it is.
    models = listed;
    byId("model").replaceChildren(...models.map(({ name }) => new Option(name, name)));
    show();
  } catch (error) {
    if (error.status === 401) return;
    byId("trouble").append(make("p", { className: "error" }, error.message), button("Try again", loadModels));
  }
}

// A link cannot carry the key, so what it points to is fetched, and shown here.
async function openWithKey(event) {
  if (!hasKey()) return;
  event.preventDefault();
  const path = event.currentTarget.getAttribute("href");
  try {
    const text = await (await request(path)).text();
    const readable = path.endsWith(".json") ? JSON.stringify(JSON.parse(text), null, 2) : text;
    const actions = [button("Close", () => byId("viewer").close()), button("Download", () => download(path, text))];
    byId("viewer").replaceChildren(make("div", { className: "actions" }, ...actions), make("pre", { tabIndex: 0 }, readable));
    byId("viewer").showModal();
  } catch (error) {
    byId("trouble").replaceChildren(make("p", { className: "error" }, error.message));
  }
}

byId("model").onchange = () => (location.hash = addressOf(models[byId("model").selectedIndex]));
for (const link of document.querySelectorAll("footer a")) link.onclick = openWithKey;
addEventListener("hashchange", show);
onKeyEntered(loadModels);
loadModels();
