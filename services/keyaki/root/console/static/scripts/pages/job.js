import { get, path } from "../api.js";
import { h } from "../dom.js";
import { count, moment, size } from "../format.js";
import { work } from "../jobs.js";
import { jobView } from "../parts/job.js";
import { sqlLines } from "../parts/sql.js";
import { card, facts } from "../parts/widgets.js";
import { openInEditor } from "./query.js";

export async function jobPage(signal, id) {
  const job = await get(path("jobs", id), {}, signal);
  const { creationTime, load } = job.statistics;
  const heading = [
    h("h2.clipped", `Job ${id}`),
    h("span.soft", `${job.user_email} · ${moment(creationTime)}`),
  ];
  if (!job.configuration.query) {
    const details = facts({
      Work: work(job),
      Rows: load?.outputRows && count(load.outputRows),
      Input: load?.inputFileBytes && size(load.inputFileBytes),
    });
    return [card(heading, details), jobView(id, signal)];
  }
  const edit = h("button.push", { onclick: () => openInEditor(work(job)) }, "Open in the editor");
  const sql = h("pre.sql.editor", sqlLines(work(job), job.status.errorResult?.message));
  return [card([heading, edit], sql), jobView(id, signal)];
}
