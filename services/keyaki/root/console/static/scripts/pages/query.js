import { submitQuery } from "../api.js";
import { fill, h } from "../dom.js";
import { editor, saveDraft } from "../parts/editor.js";
import { jobView } from "../parts/job.js";
import { failure } from "../parts/widgets.js";
import { link } from "../routes.js";

let lastJobId; // Shown again when the user comes back from another page.

export function openInEditor(sql) {
  saveDraft(sql);
  lastJobId = undefined;
  location.hash = link("query");
}

export function queryPage(signal) {
  const below = h("div", lastJobId && jobView(lastJobId, signal));
  let submitting = false;
  let watch = new AbortController();

  async function run(sql) {
    if (submitting) return; // A double click must not run a statement twice.
    submitting = true;
    watch.abort();
    watch = new AbortController();
    try {
      lastJobId = (await submitQuery(sql)).jobReference.jobId;
      fill(below, jobView(lastJobId, AbortSignal.any([signal, watch.signal])));
    } catch (error) {
      fill(below, h(".card", failure(error)));
    }
    submitting = false;
  }

  return [editor(run), below];
}
