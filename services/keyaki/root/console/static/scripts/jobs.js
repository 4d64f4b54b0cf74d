// What a job resource says, in the console's words.

import { size } from "./format.js";

export function state({ status }) {
  if (!status.errorResult) return status.state.toLowerCase();
  return status.errorResult.reason === "stopped" ? "cancelled" : "failed";
}

export function elapsed({ statistics }) {
  return Math.max(0, (statistics.endTime ?? Date.now()) - statistics.creationTime);
}

export function bytesRead({ statistics }) {
  if (statistics.query?.cacheHit) return "cached";
  return size(statistics.load?.inputFileBytes ?? statistics.totalBytesProcessed);
}

/** A query's text, or a few words for another kind of job. */
export function work({ configuration }) {
  const kind = configuration.jobType.toLowerCase();
  if (kind === "query") return configuration.query.query;
  const { datasetId, tableId } =
    configuration[kind].destinationTable ?? configuration[kind].sourceTable;
  return `${kind} ${datasetId}.${tableId}`;
}
