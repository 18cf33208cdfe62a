// Keeps one document up to date, and knows how old it is.

import { duration } from "./words.js";

const PATIENCE = 15_000; // milliseconds
const WHILE_READING = 0.5; // seconds between requests
const WHILE_FAILING = 3;

export class Feed {
  document = null;
  problem = ""; // why the last reading failed, or why the board could not be asked
  #readAt = null; // by this browser's clock, which need not agree with the board's
  #askedAt = -Infinity;
  #isAsking = false;
  #isReading = false;
  #tag = "";

  /** Takes two numbers of seconds: how often to ask, and at what age the document is old. */
  constructor(url, { every, oldAfter }, onChange) {
    Object.assign(this, { url, every, oldAfter, onChange });
  }

  get age() {
    return (Date.now() - this.#readAt) / 1000;
  }

  /** Tells whether there is a document that can no longer be trusted. */
  get isOld() {
    return this.document !== null && (this.problem !== "" || this.age > this.oldAfter);
  }

  /** Says what is wrong with the data, or returns "". */
  get trouble() {
    if (!this.isOld) return this.problem;
    return `This is how things stood ${duration(this.age)} ago. ${this.problem || "No newer reading has come yet."}`;
  }

  /** Asks the board, if that is due. */
  async poll() {
    let pause = this.#isReading ? WHILE_READING : this.every;
    if (this.problem) pause = WHILE_FAILING;
    if (this.#isAsking || performance.now() - this.#askedAt < pause * 1000) return;
    const [document, problem] = [this.document, this.problem];
    this.#isAsking = true;
    this.#askedAt = performance.now();
    try {
      await this.#ask();
    } catch {
      this.problem = "The board does not answer. If it is behind a login, reload the page.";
    }
    this.#isAsking = false;
    if (document !== this.document || problem !== this.problem) this.onChange();
  }

  async #ask() {
    const response = await fetch(this.url, {
      headers: this.#tag ? { "If-None-Match": this.#tag } : {},
      signal: AbortSignal.timeout(PATIENCE),
    });
    const { headers, status } = response;
    if (!headers.has("Board-Reading")) throw new Error("A proxy has answered in its place.");
    const readAt = Date.now() - Number(headers.get("Board-Age")) * 1000;
    if (status !== 304) {
      this.document = status === 200 ? await response.json() : null;
      this.#tag = headers.get("ETag") ?? "";
    }
    this.#readAt = readAt;
    this.#isReading = headers.get("Board-Reading") === "yes";
    const problem = decodeURIComponent(headers.get("Board-Problem") ?? "");
    this.problem = problem && `The swarm could not be read. ${problem}`;
  }
}
