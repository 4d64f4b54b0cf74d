import { submitQuery } from "../api.js";
import { fill, h } from "../dom.js";
import { editor, saveDraft } from "../parts/editor.js";
import { jobView } from "../parts/job.js";
import { failure } from "../parts/widgets.js";
import { inTurn } from "../polling.js";
import { link } from "../routes.js";
import { historyPage } from "./history.js";

let lastJobId; // Shown again when the user comes back from another page.

export function openInEditor(sql) {
  saveDraft(sql);
  lastJobId = undefined;
  location.hash = link("query");
}

export function queryPage(signal) {
  const below = h("div");
  let submitting = false;
  const nextSignal = inTurn(signal);
  const showBelow = (view) => fill(below, view(nextSignal()));

  async function run(sql) {
    if (submitting) return; // A double click must not run a statement twice.
    submitting = true;
    try {
      lastJobId = (await submitQuery(sql)).jobReference.jobId;
      showBelow((until) => jobView(lastJobId, until));
    } catch (error) {
      showBelow(() => h(".card", failure(error)));
    }
    submitting = false;
  }

  showBelow(lastJobId ? (until) => jobView(lastJobId, until) : historyPage);
  return [editor(run), below];
}
