import { get, path } from "../api.js";
import { fill, h } from "../dom.js";
import { duration, moment } from "../format.js";
import { bytesRead, elapsed, state, work } from "../jobs.js";
import { badge, card, table } from "../parts/widgets.js";
import { inTurn, poll } from "../polling.js";
import { link } from "../routes.js";

const PAGE_JOBS = 50;
const REFRESH_MS = 2000;

const COLUMNS = [
  { label: "State", cell: (job) => badge(state(job)) },
  {
    label: "Job",
    kind: "wide.clipped",
    cell: (job) => h("a", { href: link("jobs", job.jobReference.jobId) }, work(job).slice(0, 300)),
  },
  { label: "User", cell: (job) => job.user_email },
  { label: "Started", cell: (job) => moment(job.statistics.creationTime) },
  { label: "Time", kind: "right", cell: (job) => duration(elapsed(job)) },
  { label: "Read", kind: "right", cell: bytesRead },
  { label: "Slot time", kind: "right", cell: (job) => duration(job.statistics.totalSlotMs ?? 0) },
];

export function historyPage(signal) {
  const notices = h("div");
  const body = h("div");
  const nextSignal = inTurn(signal);

  // `tokens` holds the token of each page that led here, and of this one.
  function show(tokens) {
    const until = nextSignal();
    const query = { projection: "full", allUsers: true, maxResults: PAGE_JOBS };
    let drawn;
    async function refresh() {
      const page = await get(path("jobs"), { ...query, pageToken: tokens.at(-1) }, until);
      const { jobs = [], nextPageToken } = page;
      const picture = JSON.stringify([jobs, jobs.map(elapsed)]);
      if (picture === drawn) return;
      drawn = picture;
      const pager = h(
        "footer.row",
        h(
          "button.push",
          { disabled: !tokens.length, onclick: () => show(tokens.slice(0, -1)) },
          "Newer",
        ),
        h(
          "button",
          { disabled: !nextPageToken, onclick: () => show([...tokens, nextPageToken]) },
          "Older",
        ),
      );
      const listing = jobs.length ? table(COLUMNS, jobs) : h("p.empty", "No jobs yet");
      fill(body, listing, (tokens.length > 0 || nextPageToken) && pager);
    }
    poll(refresh, { every: REFRESH_MS, signal: until, notices });
  }

  show([]);
  return card(h("h2", "Jobs"), notices, body);
}
