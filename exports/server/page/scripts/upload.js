// The section that answers a whole file, shows its rows beside their answers, and saves them.
import { button, download, folded, make, note, onDrop, table } from "./dom.js";
import { counted, figure, shortened } from "./format.js";
import { Outcome } from "./outcome.js";
import { post, routeOf } from "./server.js";
import { uploadSnippets } from "./snippets.js";

const BYTE_ORDER_MARK = "\ufeff"; // Without it, Excel does not take a CSV file for UTF-8.
// What a file may not say of itself: each option's choices, or null where it is typed.
const OPTIONS = {
  encoding: { "": "UTF-8", cp1252: "cp1252 (Western Windows)", "utf-16": "UTF-16", cp1250: "cp1250", cp1251: "cp1251", cp932: "cp932", gb18030: "GB 18030" },
  separator: { "": "as the file shows", ",": "comma", ";": "semicolon", tab: "tab", "|": "bar" },
  decimal: { "": "as the file shows", ".": "point", ",": "comma" },
  date_order: { "": "as the file shows", dmy: "day first", mdy: "month first" },
  no_header: { "": "no", true: "yes" },
  all_rows: { "": "no, leave out totals", true: "yes" },
  sheet: null,
};

export function uploadSection(model, leaving) {
  const picker = make("input", { type: "file", accept: ".csv,.tsv,.txt,.xlsx" });
  const options = Object.entries(OPTIONS).map(([name, choices]) => optionInput(name, choices));
  const labels = options.map((input) => make("label", {}, input.name.replace("_", " "), input));
  const settings = folded("How the file was written", make("div", { className: "fields" }, ...labels));
  const toLabel = make("input", { name: "to_label", type: "number", min: 1, max: 10000, placeholder: "all rows" });
  const choosing = folded("Choose rows to label", make("div", { className: "fields" }, make("label", {}, "how many", toLabel)));
  const outcome = new Outcome(leaving, "");
  let [file, passedOver] = [null, 0];

  async function* upload(signal) {
    const query = new URLSearchParams([...options, toLabel].filter(({ value }) => value).map(({ name, value }) => [name, value]));
    const path = `${routeOf(model, "upload")}?${query}`.replace(/\?$/, "");
    const reply = await post(model, path, file, signal);
    const saved = `${file.name.replace(/\.\w+$/, "")}-${toLabel.value ? "to-label" : "answers"}.${reply.separator === "\t" ? "tsv" : "csv"}`;
    const save = make("button", { type: "button", onclick: () => download(saved, BYTE_ORDER_MARK, reply.csv) }, toLabel.value ? "Download them to fill in" : "Download the answers");
    const cut = reply.rows.length < reply.count ? ` The first ${reply.rows.length} are shown.` : "";
    yield [
      make("div", { className: "actions" }, save, make("p", {}, `${counted(reply.count, toLabel.value ? "row" : "answer")} ${toLabel.value ? "to label in" : "for"} ${file.name}.${cut}`)),
      passedOver ? note(`One file is answered at a time, so ${counted(passedOver, "other")} of those dropped went unread.`) : null,
      ...reply.notes.map(note),
      preview(reply),
      uploadSnippets(path, file.name, saved),
    ];
  }

  function explain({ message, status }) {
    if (Object.keys(OPTIONS).some((name) => message.includes(`\`${name}`))) settings.open = true;
    return { text: [413, 415, 422].includes(status) ? `${file.name}: ${message}` : message };
  }

  // Options say how one file was written. Only those that were set before any file was chosen wait for one.
  function take([chosen, ...others]) {
    if (!chosen) return;
    if (file) for (const input of [...options, toLabel]) input.value = "";
    [file, passedOver] = [chosen, others.length];
    picker.value = ""; // So that a file which has been mended can be chosen again.
    outcome.show(upload, explain);
  }

  picker.onchange = () => take(picker.files);
  settings.onchange = choosing.onchange = () => file && outcome.show(upload, explain, true);
  onDrop(take, leaving);
  const zone = make("label", { className: "drop" }, "Drop a CSV file or a workbook on this page, or ", make("u", {}, "choose one"), picker);
  return make("section", { id: "upload" }, make("h2", {}, "Answer a file"), zone, settings, ...(model.to_label ? [choosing] : []), outcome.element);
}

function optionInput(name, choices) {
  if (!choices) return make("input", { name, placeholder: "the first with data" });
  return make("select", { name }, ...Object.entries(choices).map(([value, text]) => new Option(text, value)));
}

// The file has the answers last. After many columns they would be out of sight, so a few go first.
function preview({ columns, answers, rows }) {
  const start = columns.length - answers;
  const first = start <= 3 ? 0 : answers <= 4 ? answers : 1;
  const arranged = (cells) => [...cells.slice(start, start + first), ...cells.slice(0, start), ...cells.slice(start + first)];
  const classOf = (column) => (column < first || column >= start + first ? "answer" : "");
  const text = (cell, column) => (column < start ? shortened(String(cell ?? ""), 200) : figure(cell));
  return table("The rows and their answers", arranged(columns), rows.map((cells) => arranged(cells.map(text))), classOf);
}
