// Draws a tagger's answer: a tag under each word, or the entities marked in the text.
import { colours, figure, folded, make, percent, positionTable, quiet, table } from "../plugins.js";

export function draw({ example, answer, parts }) {
  const [{ target, values }] = parts;
  const heading = make("h3", {}, answer.entities ? "Entities" : target);
  const byWord = folded("Word by word", positionTable("word", answer.words, parts));
  if (!answer.entities) return [heading, taggedWords(answer.words, values.prediction), byWord];
  const rows = answer.entities.map(({ text, label, probability }) => [text, label, percent(probability)]);
  const summary = rows.length ? table("Entities", ["entity", "label", "probability"], rows) : quiet("None was found.");
  return [heading, markedText(example.text, answer.entities), summary, byWord];
}

function taggedWords(words, tags) {
  const colour = colours(tags);
  const tagged = words.map((word, place) => {
    const className = `word ${typeof tags[place] === "string" ? colour.get(tags[place]) : ""}`;
    return make("span", { className }, word, make("small", {}, figure(tags[place])));
  });
  return make("p", { className: "words", dir: "auto" }, ...tagged);
}

function markedText(text, entities) {
  const characters = [...text]; // The server counts characters, and a string's indices do not.
  const between = (start, end) => characters.slice(start, end).join("");
  const colour = colours(entities.map(({ label }) => label));
  const pieces = entities.flatMap(({ start, end, label }, place) => [
    between(entities[place - 1]?.end ?? 0, start),
    make("mark", { className: colour.get(label) }, between(start, end), make("small", {}, label)),
  ]);
  return make("p", { className: "text" }, ...pieces, between(entities.at(-1)?.end ?? 0));
}
