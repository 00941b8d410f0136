// Runs a file that mltk exported, with no Python: node predict.js model.onnx inputs.json
// The JSON has a list, nested as deep as the shape, for each input that `mltk inspect` shows.
import { readFileSync } from "node:fs";
import ort from "onnxruntime-node";

const [model, inputs] = process.argv.slice(2);
const session = await ort.InferenceSession.create(model);
const given = JSON.parse(readFileSync(inputs, "utf8"));

const shapeOf = (value) => (Array.isArray(value) ? [value.length, ...shapeOf(value[0])] : []);
const readers = { int64: BigInt, string: (text) => text ?? "" };
const feeds = {};
for (const { name, type } of session.inputMetadata) {
  const values = given[name].flat(Infinity).map(readers[type] ?? ((number) => number ?? NaN));
  feeds[name] = new ort.Tensor(type, values, shapeOf(given[name]));
}

const outputs = Object.entries(await session.run(feeds)).map(([name, tensor]) => [
  name,
  Array.from(tensor.data, (value) => (typeof value === "bigint" ? Number(value) : value)),
]);
console.log(JSON.stringify(Object.fromEntries(outputs)));
