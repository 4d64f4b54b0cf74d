// Quantities, for people to read.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function size(bytes) {
  const units = ["B", "KB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

export function duration(milliseconds) {
  const seconds = milliseconds / 1000;
  if (seconds < 1) return `${Math.round(milliseconds)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

export const count = (number) => Number(number).toLocaleString("en");
export const compact = (number) => COMPACT.format(number);

export function counted(number, noun, format = count) {
  return `${format(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;
}

export function moment(epochMilliseconds) {
  const style = { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" };
  return new Date(Number(epochMilliseconds)).toLocaleString("en", style);
}

export const host = (address) => address.replace(/^https?:\/\//, "");
