// Signs in, draws the frame, and shows the page that the address names.
//
// A page is a function of an AbortSignal, which fires when the user leaves it, and of the rest of
// the address. It gives the page's elements.

import { signOut } from "./api.js";
import { fill, h } from "./dom.js";
import { clusterPage } from "./pages/cluster.js";
import { historyPage } from "./pages/history.js";
import { jobPage } from "./pages/job.js";
import { queryPage } from "./pages/query.js";
import { linkedToken, signedIn } from "./pages/sign-in.js";
import { tablePage } from "./pages/table.js";
import { datasetBrowser } from "./parts/browser.js";
import { brand, failure } from "./parts/widgets.js";
import { inTurn } from "./polling.js";
import { currentSegments, link } from "./routes.js";

const TABS = { query: "Query", jobs: "Jobs", cluster: "Cluster" };
const PAGES = new Map([
  ["query", queryPage],
  ["jobs", (signal, id) => (id ? jobPage(signal, id) : historyPage(signal))],
  ["tables", tablePage],
  ["cluster", clusterPage],
]);

const cluster = await signedIn();
const nav = h("nav");
const main = h("main");
const nextSignal = inTurn();

async function showPage() {
  const signal = nextSignal();
  try {
    const [name = "query", ...rest] = currentSegments();
    const tab = ([page, label]) =>
      h("a", { href: link(page), "aria-current": page === name && "page" }, label);
    fill(nav, Object.entries(TABS).map(tab));
    const page = await (PAGES.get(name) ?? queryPage)(signal, ...rest);
    if (!signal.aborted) fill(main, page).querySelector("textarea")?.focus();
  } catch (error) {
    if (!signal.aborted) fill(main, failure(error));
  }
}

const top = h(
  "header.top",
  brand(),
  nav,
  h("span.soft.push", `${cluster.user} · ${cluster.project}`),
  h("button.quiet", { onclick: signOut }, "Sign out"),
);
fill(document.body, h(".frame", top, datasetBrowser(), main));
addEventListener("hashchange", () => (linkedToken() ? location.reload() : showPage()));
showPage();
