// Small pieces that several pages share.

import { fill, h } from "../dom.js";

export const brand = () => h(".brand", h("img", { src: "icon.svg", alt: "" }), "Keyaki");
export const badge = (kind, label = kind) => h(`span.badge.${kind}`, label);
export const failure = (error) => h("p.notice.failed", { role: "alert" }, error.message);
export const percent = (share) => `${Math.min(100, 100 * share || 0)}%`;
export const meter = (share) => h("span.meter", h("span", { style: { width: percent(share) } }));

export const card = (heading, ...body) => h("section.card", h("header.row", heading), body);

/** Labelled values, without those that are empty. */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return h(
    "dl.facts",
    given.map(([label, value]) => h("div", h("dt", label), h("dd", value))),
  );
}

/** A column is `{label, cell(row), kind}`, where the kind is its cells' class. */
export function table(columns, rows) {
  const line = (tag, content) =>
    h(
      "tr",
      columns.map((column) => h(`${tag}.${column.kind ?? ""}`, content(column))),
    );
  const head = h(
    "thead",
    line("th", (column) => column.label),
  );
  const body = h(
    "tbody",
    rows.map((row) => line("td", (column) => column.cell(row))),
  );
  return h(".scroller", h("table", head, body));
}

/** Buttons of which one is pressed. `choose` is called with the index of each that is clicked. */
export function choices(labels, chosen, choose) {
  const element = h(".switch");
  const buttons = labels.map((label, index) =>
    h("button", { "aria-pressed": String(index === chosen), onclick: () => press(index) }, label),
  );
  function press(index) {
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", i === index));
    choose(index);
  }
  return fill(element, buttons);
}

/** A switch, and the body that it shows one of the views in. A view is built when first chosen. */
export function views(builders) {
  const built = [];
  const body = h("div");
  const show = (index) => fill(body, (built[index] ??= Object.values(builders)[index]()));
  show(0);
  return { control: choices(Object.keys(builders), 0, show), body };
}

/** An element that shows what the promise gives, or why it failed. */
export function eventually(promise) {
  const element = h("div", h("p.empty", "Loading…"));
  promise.catch(failure).then((content) => fill(element, content));
  return element;
}
