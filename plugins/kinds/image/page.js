// The form's controls for images: one file or several, chosen or dropped.
import { dataUrl, labelled, make, onDrop, quiet } from "../plugins.js";

export const controls = { image: images, photo };

function images(field, _, leaving) {
  const input = make("input", { type: "file", accept: "image/*", multiple: true, required: true });
  const previews = make("div", { className: "previews" });
  let chosen = Promise.resolve([]);
  input.oninput = () => {
    const files = [...input.files];
    previews.replaceChildren(...files.map((file) => make("img", { alt: file.name })));
    chosen = Promise.all([...previews.children].map(async (image, place) => (image.src = await dataUrl(files[place]))));
  };
  onDrop((files) => {
    input.files = files;
    input.dispatchEvent(new Event("input", { bubbles: true }));
    input.form.requestSubmit();
  }, leaving);
  const captions = () => [...previews.children].map((image) => make("span", {}, image.cloneNode(), image.alt));
  const advice = quiet("Choose one image or several, or drop them on the page.");
  return { ...labelled({ ...field, wide: true }, input, advice, previews), read: () => chosen, captions };
}

// One photo beside a table's other fields. It may be left out.
function photo(field) {
  const input = make("input", { type: "file", accept: "image/*" });
  const previews = make("div", { className: "previews" });
  let chosen = null;
  input.oninput = () => {
    const [file] = input.files;
    previews.replaceChildren(...(file ? [make("img", { alt: file.name })] : []));
    chosen = file ? dataUrl(file).then((url) => (previews.firstChild.src = url)) : null;
  };
  return { ...labelled({ ...field, wide: true }, input, previews), read: () => chosen };
}
