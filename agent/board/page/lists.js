// Draws the queue, with the services that wait, and the findings.

import { h } from "./dom.js";
import { details, firstOf, heading, matches, name, nothing, prose } from "./view.js";
import { counted, duration, listing, number, seconds } from "./words.js";

const FIRST = 8;
const SEVERITIES = { critical: "bad", warning: "warn" };

export function queue(status) {
  const now = seconds(status.time);
  const jobs = status.jobs.filter((job) => matches(job.name, job.owner, job.state, job.nodes));
  const [queued, moreQueued] = firstOf(
    "queued",
    jobs.filter((job) => job.state === "queued"),
    FIRST,
  );
  const [others, moreOthers] = firstOf(
    "running",
    jobs.filter((job) => job.state !== "queued"),
    FIRST,
  );
  const [services, moreServices] = firstOf(
    "waiting",
    status.pending.filter((each) => matches(each.service, "waiting")),
    FIRST,
  );
  const waiting =
    status.jobs.filter((job) => job.state === "queued").length + status.pending.length;
  return [
    heading("Queue", h("span", {}, `${number(waiting)} waiting`)),
    !jobs.length && !services.length && nothing("No job runs, and nothing waits."),
    list(
      "queued",
      queued.map((each) => job(each, now)),
      moreQueued,
    ),
    list(
      "waiting",
      services.map((each) => service(each, now)),
      moreServices,
    ),
    list(
      "running",
      others.map((each) => job(each, now)),
      moreOthers,
    ),
  ];
}

export function findings(status) {
  // The same finding on many nodes is told once.
  const alike = new Map();
  for (const each of status.findings) {
    if (!matches(each.node, each.code, each.severity, each.service, each.message)) continue;
    const key = JSON.stringify([each.code, each.severity, each.message, each.fix]);
    if (!alike.has(key)) alike.set(key, []);
    alike.get(key).push(each);
  }
  const [shown, more] = firstOf("findings", [...alike.values()], FIRST);
  return [
    heading("Findings", h("span", {}, number(status.findings.length))),
    !shown.length && nothing("Nothing was found to be wrong."),
    list("findings", shown.map(finding), more),
  ];
}

const list = (key, items, more) =>
  items.length > 0 && h("div.card", { key }, h("ul.list", {}, items), more);

function job(job, now) {
  const gpus =
    job.node_count > 1
      ? `${job.node_count} × ${counted(job.gpus, "GPU")}`
      : counted(job.gpus, "GPU");
  const limit = job.time_limit_seconds;
  const time = duration(now - seconds(job.started ?? job.submitted));
  const facts = job.started
    ? [`${gpus} on ${listing(job.nodes, 2)}`, limit ? `${time} of ${duration(limit)}` : time]
    : [limit ? `${gpus} for ${duration(limit)}` : gpus, !job.ended && `has waited ${time}`];
  const badge = { running: "span.badge.busy", failed: "span.badge.bad" }[job.state] ?? "span.badge";
  return h(
    "li",
    { key: job.name },
    h(
      "p.head",
      {},
      h("b", {}, name(job.name)),
      name(job.owner),
      h(badge, {}, job.position ? `queued #${job.position}` : job.state),
    ),
    h("p.facts", {}, facts.filter(Boolean).join(" · ")),
    job.reason && h("p", {}, prose(job.reason)),
  );
}

function service(waiting, now) {
  const needs = Object.entries(waiting.resources)
    .map(([kind, count]) => `${kind}=${count}`)
    .join(", ");
  const time = duration(now - seconds(waiting.since));
  return h(
    "li",
    { key: waiting.service },
    h(
      "p.head",
      {},
      h("b", {}, name(waiting.service)),
      "service",
      h("span.badge", {}, waiting.reason ?? "waiting"),
    ),
    h("p.facts", {}, `${counted(waiting.tasks.length, "task")} of ${needs} · has waited ${time}`),
    h("p", {}, prose(waiting.message)),
    cure(`service ${waiting.service}`, waiting.fix),
  );
}

function finding(alike) {
  const { node, key, code, severity, message, fix } = alike[0];
  const nodes = [...new Set(alike.map((each) => each.node))].filter(Boolean);
  return h(
    "li",
    { key: `${node} ${key}` },
    h(
      "p.head",
      {},
      h("b", {}, code),
      name(listing(nodes, 2)),
      h(`span.badge.${SEVERITIES[severity] ?? "info"}`, {}, severity),
    ),
    h("p", {}, prose(message)),
    fix && h("p.facts", {}, h("b", {}, "Next step: "), prose(fix)),
  );
}

const cure = (key, fix) =>
  fix && details("details.cure", key, "Next step", () => h("p.facts", {}, prose(fix)));
