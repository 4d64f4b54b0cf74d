// Rows, one page at a time.

import { fill, h } from "../dom.js";
import { count } from "../format.js";
import { isNumber, text, typeName } from "../values.js";
import { failure, table } from "./widgets.js";

const PAGE_ROWS = 50;

/** `fetchRows(startIndex, maxResults)` gives a page of BigQuery's, which may be cut short. */
export function grid(fields, totalRows, fetchRows) {
  const element = h(".grid", h("p.empty", "Loading…"));
  const columns = fields.map((field, index) => ({
    label: [field.name, h("span.type", typeName(field))],
    kind: isNumber(field) ? "right" : "",
    cell: (row) => cell(field, row.f[index].v),
  }));

  // `starts` holds the first row of each page that led here, and of this one.
  async function show(starts) {
    const start = starts.at(-1);
    try {
      const { rows = [] } = await fetchRows(start, PAGE_ROWS);
      const end = start + rows.length;
      const turn = (label, disabled, to) =>
        h("button", { disabled, onclick: () => show(to) }, label);
      const pager = h(
        "footer.row",
        h("span.soft.push", `${count(start + 1)}–${count(end)} of ${count(totalRows)}`),
        turn("Previous", start === 0, starts.slice(0, -1)),
        turn("Next", end >= totalRows, [...starts, end]),
      );
      const remark = rows.length ? rows.length < totalRows && pager : h("p.empty", "No rows");
      fill(element, table(columns, rows), remark);
    } catch (error) {
      fill(element, failure(error));
    }
  }

  show([0]);
  return element;
}

function cell(field, value) {
  const content = text(field, value);
  if (value === null) return h("span.null", content);
  if (typeof value === "string" || content === "[]") return h("span.value", content);
  const summary = h("summary.clipped", content.slice(0, 300).replace(/\n */g, " "));
  return h("details.nested", summary, h("pre.value", content));
}
