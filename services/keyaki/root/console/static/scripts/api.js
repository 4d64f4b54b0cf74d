// The root's public API. The token lives in this tab's session storage and goes only to the root.

const ROOT = new URL("..", location.href);
const TOKEN = "keyaki.token";

export const EXACT_TIMESTAMPS = { "formatOptions.useInt64Timestamp": true };
export const session = {
  project: "",
  get token() {
    return sessionStorage.getItem(TOKEN);
  },
};

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Keeps the token if the root accepts it, and gives the cluster's description. */
export async function signIn(token) {
  if (!/^[ -~]+$/.test(token)) throw new ApiError("That is not a token.", 401);
  const cluster = await (await request("cluster", { token })).json();
  sessionStorage.setItem(TOKEN, token);
  session.project = cluster.project;
  return cluster;
}

export function signOut() {
  sessionStorage.clear();
  location.reload();
}

/** The path of one of the project's resources in BigQuery's API. */
export function path(...segments) {
  return `bigquery/v2/projects/${[session.project, ...segments].map(encodeURIComponent).join("/")}`;
}

export async function get(target, query, signal) {
  return (await request(target, { query, signal })).json();
}

export async function post(target, body, signal) {
  return (await request(target, { body, signal })).json();
}

export async function list(target, key) {
  const items = [];
  let page = {};
  do {
    page = await get(target, { maxResults: 1000, pageToken: page.nextPageToken });
    items.push(...(page[key] ?? []));
  } while (page.nextPageToken);
  return items;
}

export function submitQuery(query, { dryRun = false, signal } = {}) {
  const configuration = { dryRun, query: { query, useLegacySql: false } };
  return post(path("jobs"), { configuration }, signal);
}

/** A job's whole result, as CSV in which no value is taken for a formula. */
export async function spreadsheet(jobId) {
  const query = { project: session.project, spreadsheet: true };
  const target = `jobs/${encodeURIComponent(jobId)}/result`;
  return (await request(target, { query, accept: "text/csv" })).blob();
}

async function request(target, { query = {}, body, signal, accept, token = session.token }) {
  const url = new URL(target, ROOT);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const response = await fetch(url, {
    method: body ? "POST" : "GET",
    headers: {
      Authorization: `Bearer ${token}`,
      Accept: accept ?? "application/json",
      "Content-Type": "application/json",
    },
    body: body && JSON.stringify(body),
    signal,
  }).catch((error) => {
    throw signal?.aborted ? error : new ApiError("The root does not answer.", 503);
  });
  if (response.ok) return response;
  if (response.status === 401 && session.project) signOut();
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(error?.message ?? `The root answered ${response.status}.`, response.status);
}
