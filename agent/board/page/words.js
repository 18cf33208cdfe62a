// Puts figures and times into words. What is not known is "?", never 0.

export const UNKNOWN = "?";

export const number = (value, digits = 0) =>
  value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const measured = (value, unit) => (value == null ? UNKNOWN : `${Math.round(value)}${unit}`);

export const gibibytes = (bytes) => (bytes == null ? UNKNOWN : Math.round(bytes / 2 ** 30));

export const model = (name) => name?.replace(/^NVIDIA /, "") ?? "";

/** Returns a document's time in seconds since 1970. */
export const seconds = (stamp) => Date.parse(stamp) / 1000;

export function duration(span) {
  if (span == null) return UNKNOWN;
  const minutes = Math.floor(span / 60);
  const hours = Math.floor(minutes / 60);
  if (minutes < 1) return `${Math.max(0, Math.floor(span))}s`;
  if (hours < 1) return `${minutes}m`;
  if (hours < 24) return minutes % 60 ? `${hours}h ${minutes % 60}m` : `${hours}h`;
  const days = Math.floor(hours / 24);
  return hours % 24 ? `${days}d ${hours % 24}h` : `${days}d`;
}

const timeFormat = (parts) => new Intl.DateTimeFormat("en-GB", parts).format;
export const clock = timeFormat({ hour: "2-digit", minute: "2-digit" });
export const weekday = timeFormat({ weekday: "short" });
const date = timeFormat({ weekday: "short", day: "numeric", month: "short" });

/** Writes a moment in the viewer's time zone. */
export const moment = (time) => `${date(time * 1000)}, ${clock(time * 1000)}`;

export function listing(names, most = 5) {
  const more = names.length - most;
  return names.slice(0, most).join(", ") + (more > 0 ? ` and ${number(more)} more` : "");
}
