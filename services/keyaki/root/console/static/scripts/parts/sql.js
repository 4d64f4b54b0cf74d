// SQL as coloured, numbered lines, with the token at an error's position marked.

import { h } from "../dom.js";

const KEYWORDS = new Set(
  `ALL ALTER ANALYZE AND ANY ARRAY AS ASC BEGIN BETWEEN BY CASE CLUSTER CREATE CROSS CUBE CURRENT
  DECLARE DEFAULT DELETE DESC DISTINCT DROP ELSE END EXCEPT EXISTS EXPLAIN FALSE FOLLOWING FOR FROM
  FULL FUNCTION GROUP GROUPING HAVING IF IGNORE IN INNER INSERT INTERSECT INTERVAL INTO IS JOIN LEFT
  LIKE LIMIT MATCHED MERGE NOT NULL NULLS OFFSET ON OPTIONS OR ORDER OUTER OVER PARTITION PIVOT
  PRECEDING QUALIFY RANGE RECURSIVE REPLACE RIGHT ROLLUP ROWS SCHEMA SELECT SET STRUCT TABLE TEMP
  THEN TRUE TRUNCATE UNBOUNDED UNION UNNEST UNPIVOT UPDATE USING VALUES VIEW WHEN WHERE WINDOW
  WITH`.split(/\s+/),
);
const TOKEN = new RegExp(
  [
    /(?<comment>(?:--|#).*|\/\*[^]*?(?:\*\/|$))/,
    /(?<string>(?<long>'''|""")[^]*?(?:\k<long>|$)|'(?:\\.|[^'\\\n])*'?|"(?:\\.|[^"\\\n])*"?)/,
    /(?<number>\d+\.?\d*(?:e[+-]?\d+)?)/,
    /(?<word>[a-z_]\w*)/,
    /`[^`\n]*`?|\s+|[^]/,
  ]
    .map((part) => part.source)
    .join("|"),
  "giu",
);
const LONGEST_COLOURED = 50_000;

export function sqlLines(sql, errorMessage = "") {
  if (sql.length > LONGEST_COLOURED) return sql.split("\n").map((line) => h("div", line));
  const errorAt = offset(sql, errorMessage);
  const lines = [h("div")];
  for (const token of sql.matchAll(TOKEN)) {
    const marked = token.index <= errorAt && errorAt < token.index + token[0].length;
    token[0].split("\n").forEach((piece, index) => {
      if (index) lines.push(h("div"));
      if (piece) lines.at(-1).append(h(marked ? "mark" : `span.${kind(token)}`, piece));
    });
  }
  return lines;
}

function kind({ groups, index, input }) {
  const { word } = groups;
  if (!word) return ["comment", "string", "number"].find((name) => groups[name]) ?? "";
  if (KEYWORDS.has(word.toUpperCase()) && input[index - 1] !== ".") return "keyword";
  return input[index + word.length] === "(" ? "call" : "";
}

/** Where "at [line:column]" points. An error past the last token is put on that token. */
function offset(sql, message) {
  const [, line, column] = message.match(/at \[(\d+):(\d+)\]$/) ?? [];
  if (!line) return -1;
  const lines = sql.split("\n").slice(0, line);
  const before = [...lines.pop()].slice(0, column - 1).join("");
  return Math.min([...lines, before].join("\n").length, sql.trimEnd().length - 1);
}
