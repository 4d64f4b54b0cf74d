// One job, followed while it runs: its result or error, then its totals and stages.

import { get, path, post } from "../api.js";
import { fill, h } from "../dom.js";
import { duration } from "../format.js";
import { bytesRead, elapsed, state } from "../jobs.js";
import { poll } from "../polling.js";
import { link } from "../routes.js";
import { attemptsView } from "./attempts.js";
import { refreshBrowser } from "./browser.js";
import { results } from "./results.js";
import { badge, card, eventually, failure } from "./widgets.js";

const REFRESH_MS = 250;

export function jobView(id, signal) {
  const notices = h("div", { hidden: true });
  const outcome = h("div", { hidden: true });
  const totals = h("span.row");
  const attempts = attemptsView();
  const cancel = h("button", { hidden: true, onclick: requestCancel }, "Cancel");

  function requestCancel() {
    post(path("jobs", id, "cancel"), {}).catch((error) => show(failure(error)));
  }

  function show(content) {
    fill(outcome, content).hidden = false;
  }

  async function refresh() {
    const job = await get(path("jobs", id), {}, signal);
    const finished = job.status.state === "DONE";
    fill(totals, badge(state(job)), h("span.soft", summary(job)));
    attempts.update(job);
    cancel.hidden = finished;
    if (!finished) return false;
    if (job.status.errorResult) show(h(".card", failure(job.status.errorResult)));
    else if (job.configuration.query) show(eventually(results(job)));
    if (job.statistics.query?.statementType !== "SELECT") refreshBrowser();
    return true;
  }

  poll(refresh, { every: REFRESH_MS, signal, notices });
  const permalink = h("a.push.clipped", { href: link("jobs", id), title: id }, "Link to this job");
  const stages = card([h("h2", "Stages"), totals, permalink, cancel], attempts.element);
  return h(".job", notices, outcome, stages);
}

function summary(job) {
  const { totalSlotMs, query } = job.statistics;
  return [
    duration(elapsed(job)),
    query?.cacheHit ? "from the cache" : `${bytesRead(job)} read`,
    totalSlotMs > 0 && `${duration(totalSlotMs)} of slot time`,
  ]
    .filter(Boolean)
    .join(" · ");
}
