// The tree of datasets, tables and columns. Each level is fetched when it is opened.

import { get, list, path } from "../api.js";
import { fill, h } from "../dom.js";
import { link } from "../routes.js";
import { typeName } from "../values.js";
import { eventually } from "./widgets.js";

const body = h("div");
const opened = new Map();

export function datasetBrowser() {
  const refresh = h("button.quiet.push", { onclick: refreshBrowser }, "Refresh");
  refreshBrowser();
  return h("aside.browser", h("header.row", h("h2", "Datasets"), refresh), body);
}

export function refreshBrowser() {
  fill(body, eventually(datasets()));
}

async function datasets() {
  const found = await list(path("datasets"), "datasets");
  if (!found.length) return h("p.empty", "None yet. Try CREATE SCHEMA, or keyaki load.");
  return found.map(({ datasetReference: { datasetId } }) => {
    const label = h("strong.clipped", datasetId);
    return branch(datasetId, label, () => eventually(tables(datasetId)), found.length <= 3);
  });
}

async function tables(dataset) {
  const found = await list(path("datasets", dataset, "tables"), "tables");
  if (!found.length) return h("p.empty", "No tables");
  return found.map(({ type, tableReference: { tableId } }) => {
    const key = `${dataset}.${tableId}`;
    const label = [
      h("a.clipped", { href: link("tables", dataset, tableId) }, tableId),
      type !== "TABLE" && h("span.type.push", type),
    ];
    const resource = () => get(path("datasets", dataset, "tables", tableId));
    return branch(key, label, () => eventually(resource().then((t) => columns(key, t.schema))));
  });
}

function columns(parent, record) {
  return (record?.fields ?? []).map((field) => {
    const key = `${parent}.${field.name}`;
    const name = h("span.clipped", { title: field.name }, field.name);
    const label = [name, h("span.type.push", typeName(field))];
    if (!field.fields) return h(".entry", label);
    return branch(key, label, () => h("div", columns(key, field)));
  });
}

function branch(key, label, children, openAtFirst = false) {
  function ontoggle({ target }) {
    opened.set(key, target.open);
    if (target.open && target.children.length === 1) target.append(children());
  }
  const open = opened.get(key) ?? openAtFirst;
  return h("details", { open, ontoggle }, h("summary.entry", label));
}
