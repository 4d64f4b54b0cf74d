// The SQL editor. It dry-runs the text as the user types, to show its cost or its error.

import { submitQuery } from "../api.js";
import { fill, h } from "../dom.js";
import { size } from "../format.js";
import { inTurn } from "../polling.js";
import { sqlLines } from "./sql.js";

const DRAFT = "keyaki.draft";
const TYPING_PAUSE_MS = 350;

export const saveDraft = (sql) => sessionStorage.setItem(DRAFT, sql);

/** Calls `run(sql)` when the user asks for it. */
export function editor(run) {
  const coloured = h("pre.sql", { "aria-hidden": "true" });
  const estimate = h("span.estimate", { role: "status" });
  const input = h("textarea", {
    "aria-label": "SQL",
    placeholder: "Write GoogleSQL here, or pick a table on the left.",
    spellcheck: "false",
    autocapitalize: "off",
    oninput: changed,
    onkeydown(event) {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) button.click();
    },
  });
  const shortcut = h("kbd", navigator.platform.startsWith("Mac") ? "⌘ Enter" : "Ctrl Enter");
  const button = h("button.primary", { onclick: () => run(input.value) }, "Run", shortcut);
  const nextSignal = inTurn();
  let timer;

  function changed() {
    const signal = nextSignal();
    clearTimeout(timer);
    fill(coloured, sqlLines(input.value));
    button.disabled = !input.value.trim();
    if (button.disabled) fill(estimate);
    else timer = setTimeout(() => dryRun(signal), TYPING_PAUSE_MS);
    estimate.className = "estimate";
    saveDraft(input.value);
  }

  async function dryRun(signal) {
    try {
      const { statistics } = await submitQuery(input.value, { dryRun: true, signal });
      fill(estimate, `This query will read ${size(statistics.totalBytesProcessed)}.`);
      estimate.className = "estimate done";
    } catch (error) {
      if (!signal.aborted) showError(error.message);
    }
  }

  function showError(message) {
    fill(coloured, sqlLines(input.value, message));
    fill(estimate, message).className = "estimate failed";
  }

  input.value = sessionStorage.getItem(DRAFT) ?? "";
  changed();
  const text = h(".editor", h("div", coloured, input));
  return h("section.card", text, h("footer.row", button, estimate));
}
