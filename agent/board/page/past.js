// Draws who held each GPU over the last day or week, and the GPU-hours of each owner.

import { h } from "./dom.js";
import {
  details,
  firstOf,
  heading,
  matches,
  name,
  note,
  nothing,
  prose,
  table,
  view,
} from "./view.js";
import { UNKNOWN, clock, duration, listing, moment, number, seconds, weekday } from "./words.js";

const HOUR = 3600;
const PERIODS = { day: 24 * HOUR, week: 7 * 24 * HOUR };
const HUES = [228, 22, 172, 322, 268, 48, 198, 352, 92, 292];
const NO_OWNER = "(no owner)";
const RECENT = 600; // seconds; an open hold that was last seen before that may have ended
const hues = new Map(); // by owner

/** Takes `feedOf`, which gives the feed of a URL. Only the nodes that are shown are fetched. */
export function timeline(nodes, now, feedOf) {
  const matching = nodes.filter((node) => node.gpus.some((gpu) => matches(gpu.texts)));
  // A history knows a node by its name, which one that has joined again has twice.
  const named = new Map(matching.map((node) => [node.hostname, node]));
  const [shown, more] = firstOf("timeline", [...named.values()], 6);
  const span = { from: now - PERIODS[view.period], length: PERIODS[view.period] };
  const feeds = shown.map((node) =>
    feedOf(`${view.period}/history?${new URLSearchParams({ node: node.hostname })}`),
  );
  return [
    heading("Timeline", h("span", {}, "striped: mostly idle"), periods()),
    trouble(feeds.find((feed) => feed.trouble)),
    feeds.some((feed) => feed.document?.truncated) &&
      h("p.warning", {}, "There is more than can be shown, so the earliest holds may be missing."),
    !shown.length
      ? nothing("No node of this swarm offers a GPU.")
      : h(
          "div.card.chart",
          { key: "chart" },
          axis(span),
          shown.map((node, place) => nodeTimeline(node, feeds[place], span)),
          more,
        ),
  ];
}

export function hours(feedOf) {
  const feed = feedOf(`${view.period}/usage`);
  const usage = feed.document;
  const rows = usage?.rows.filter((row) => matches(row.name || NO_OWNER)) ?? [];
  const [shown, more] = firstOf("hours", rows, 12);
  const most = rows.reduce((top, row) => Math.max(top, row.held_hours), 0);
  return [
    heading("GPU-hours", periods()),
    trouble(feed),
    usage?.missing.length > 0 &&
      h("p.warning", {}, h("b", {}, "Not counted: "), name(listing(usage.missing))),
    !usage && !feed.problem && note("Reading…"),
    usage && !shown.length && nothing("No hours were counted."),
    shown.length > 0 &&
      h(
        "div.card",
        { key: "owners" },
        h(
          "ul.list",
          {},
          shown.map((row) => owner(row, most)),
        ),
        more,
      ),
  ];
}

const trouble = (feed) => feed?.trouble && h("p.warning", {}, prose(feed.trouble));

/** Returns the hue that an owner's name picks, or if another has that one, a hue that is left. */
function hue(owner) {
  if (!hues.has(owner)) {
    const sum = [...owner].reduce((total, letter) => total + letter.codePointAt(0), 0);
    const taken = new Set(hues.values());
    const picked = HUES[sum % HUES.length];
    hues.set(owner, [picked, ...HUES].find((each) => !taken.has(each)) ?? picked);
  }
  return hues.get(owner);
}

function periods() {
  const button = (period) => {
    const click = () => {
      view.period = period;
      view.redraw();
    };
    return h("button", { "aria-pressed": String(view.period === period), on: { click } }, period);
  };
  return h(
    "span.switch",
    { role: "group", "aria-label": "Period" },
    Object.keys(PERIODS).map(button),
  );
}

/** Marks every fourth hour of a day, or every midnight of a week, in the viewer's time zone. */
function axis({ from, length }) {
  const [step, label] = view.period === "day" ? [4, clock] : [24, weekday];
  const time = new Date(from * 1000);
  const ticks = [];
  for (
    time.setHours(0, 0, 0, 0);
    time / 1000 < from + length;
    time.setHours(time.getHours() + step)
  ) {
    const at = (time / 1000 - from) / length;
    if (at >= 0 && at < 0.88) ticks.push(h("span.tick", { vars: { at } }, label(time)));
  }
  return h("div.axis", { key: "axis", "aria-hidden": "true" }, ticks, h("span.now", {}, "now"));
}

function nodeTimeline(node, feed, span) {
  const history = feed.document;
  const head = h("b", {}, name(node.hostname));
  const answer = history?.nodes.find((each) => each.agent === "ok") ?? history?.nodes[0];
  if (answer?.agent !== "ok") {
    const words = answer
      ? `Not known. ${answer.problem}`
      : feed.problem
        ? "Not known."
        : "Reading…";
    return h("div.held-by", { key: node.id }, head, note(prose(words)));
  }
  const byGpu = new Map(
    node.gpus
      .filter((gpu) => gpu.number)
      .map((gpu) => [gpu.uuid, { number: gpu.number, holds: [] }]),
  );
  for (const hold of history.holds) {
    if (!byGpu.has(hold.gpu)) byGpu.set(hold.gpu, { number: hold.index ?? UNKNOWN, holds: [] });
    byGpu.get(hold.gpu).holds.push(hold);
  }
  const summary = [
    head,
    h(
      "span.tracks",
      { "aria-hidden": "true" },
      [...byGpu.values()].map((gpu) => track(gpu, span)),
    ),
  ];
  return details("details.held-by", `timeline ${node.id}`, summary, () =>
    holdTable(node, history, span.from + span.length),
  );
}

/** Describes one GPU's bars. Holds that overlap, as on a shared GPU, get lanes of their own. */
function track({ number, holds }, { from, length }) {
  const laneEnds = [];
  const place = (time) => Math.min(1, Math.max(0, (time - from) / length));
  const bars = holds.map((hold) => {
    // An open hold is drawn only as far as it was seen.
    const [start, end] = [seconds(hold.start), seconds(hold.last_seen)];
    const vacant = laneEnds.findIndex((laneEnd) => laneEnd <= start);
    const lane = vacant < 0 ? laneEnds.length : vacant;
    laneEnds[lane] = end;
    const width = place(end) - place(start);
    const who = hold.owner ? `${hold.owner} · ${hold.name}` : hold.name;
    const known = hold.held_hours - hold.unknown_hours;
    return h(
      "span.bar",
      {
        title: `${who}: ${moment(start)} to ${until(hold, from + length)}, busy for ${busy(hold)}`,
        vars: { at: place(start), width, "lane-number": lane, hue: hue(hold.owner) },
        "data-idle": hold.busy_hours !== null && hold.busy_hours < known / 2,
      },
      width > 0.025 && name(who),
    );
  });
  return [
    h("span.number", {}, number),
    h("span.track", { vars: { lanes: laneEnds.length || 1 } }, bars),
  ];
}

function until(hold, now) {
  const seen = seconds(hold.last_seen);
  if (hold.end) return moment(seen);
  return now - seen < RECENT ? "now" : `${moment(seen)} or later`;
}

const busy = (hold) => duration(hold.busy_hours === null ? null : hold.busy_hours * HOUR);

function holdTable(node, history, now) {
  const [holds, more] = firstOf(`holds ${node.id}`, [...history.holds].reverse(), 20);
  const row = (hold) => [
    hold.index ?? UNKNOWN,
    name(hold.name),
    name(hold.owner),
    moment(seconds(hold.start)),
    until(hold, now),
    duration(hold.held_hours * HOUR),
    busy(hold),
  ];
  if (!holds.length) return note("Nothing is recorded for that time.");
  return [
    table(
      `Holds on ${node.hostname}`,
      ["GPU", "Holder", "Owner", "From", "To", "Held", "Busy"],
      holds.map(row),
    ),
    more,
  ];
}

function owner(row, most) {
  const figure = (value) => (value === null ? UNKNOWN : number(value, 1));
  const share = (value) => value / most || 0;
  const apart = [
    row.unknown_hours >= 0.05 && `${figure(row.unknown_hours)} of unknown use`,
    row.unreserved_hours > 0 && `${figure(row.unreserved_hours)} more without a reservation`,
  ].filter(Boolean);
  return h(
    "li",
    { key: row.name },
    h(
      "p.head",
      {},
      h("b", {}, name(row.name || NO_OWNER)),
      h(
        "span.sums",
        {},
        `${figure(row.held_hours)} held`,
        row.held_hours > 0 && ` · ${figure(row.busy_hours)} busy`,
      ),
    ),
    h("div.hours", {
      vars: {
        hue: hue(row.name),
        held: share(row.held_hours),
        "busy-share": share(row.busy_hours),
      },
    }),
    apart.length > 0 && h("p.facts", {}, apart.join(" · ")),
  );
}
