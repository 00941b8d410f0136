// The place where an answer appears. What it shows belongs to the input on the screen, or says that it does not.
import { make } from "./dom.js";

function moveTo(element) {
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block: "nearest", inline: "nearest" });
}

export class Outcome {
  #status = make("p", { className: "status", role: "status" });
  #content = make("div", { className: "content" });
  #running = null; // Aborts the request that is under way.
  element = make("div", { className: "outcome", tabIndex: -1, role: "group", ariaLabel: "The answer" }, this.#status, this.#content);

  // `leaving` aborts when another model takes the screen.
  constructor(leaving, invitation) {
    leaving.addEventListener("abort", () => this.#running?.abort());
    this.#enter("empty", invitation);
  }

  // Shows each list of elements that `task`, an async generator, yields. It is given an abort signal.
  // `explain` turns an error into the `text` to show, and any `input` to mend. Unless `stay`, the focus goes to what is new.
  async show(task, explain, stay = false) {
    this.#running?.abort();
    const { signal } = (this.#running = new AbortController());
    this.#content.replaceChildren();
    this.#enter("busy", "Working…");
    try {
      for await (const elements of task(signal)) {
        signal.throwIfAborted();
        const isFirst = !this.#content.hasChildNodes();
        this.#content.append(...elements.filter(Boolean));
        if (isFirst && !stay) moveTo(this.element);
      }
      signal.throwIfAborted();
      this.#enter("answered", "Answered.");
    } catch (error) {
      if (signal.aborted) return;
      const { text, input = this.element } = explain(error);
      this.#enter("failed", text);
      if (!stay && error.status !== 401) moveTo(input); // The field for the key has taken it.
    }
  }

  // The input has changed, so a reply that is on its way is dropped, and one that is shown is marked.
  outdate() {
    if (this.element.dataset.state === "empty") return;
    this.#running?.abort();
    const earlier = this.#content.hasChildNodes() ? "This answer is for the earlier input. " : "";
    this.#enter("stale", `${earlier}Press Predict to answer the form as it is now.`);
  }

  #enter(state, text) {
    this.element.dataset.state = state;
    this.#content.ariaBusy = state === "busy";
    if (this.#status.textContent !== text) this.#status.textContent = text;
  }
}
