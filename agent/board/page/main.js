// Keeps the page up to date. While it is hidden it asks for nothing, so the swarm is left alone.

import { patch } from "./dom.js";
import { Feed } from "./feed.js";
import { grid, summary } from "./gpus.js";
import { findings, queue } from "./lists.js";
import { hours, timeline } from "./past.js";
import { freeCount, gpuNodes } from "./states.js";
import { prose, view } from "./view.js";
import { UNKNOWN, duration, seconds } from "./words.js";

const TICK = 250; // milliseconds
const byId = (id) => document.getElementById(id);
const filter = byId("filter");
const status = new Feed("status", { every: 3, oldAfter: 45 }, drawSoon);
let pastFeeds = new Map(); // by URL, those that the page shows
let wasOld = false;
let isDue = false;
let failure = ""; // of the last drawing

/** Draws once for all the changes that come before the browser's next frame. */
function drawSoon() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(draw);
}

function draw() {
  isDue = false;
  wasOld = status.isOld;
  try {
    failure = "";
    if (status.document) drawSections(status.document);
  } catch (error) {
    failure = `The page could not be drawn, so parts of it are old. Reload it. (${error})`;
  }
  drawAge();
}

function drawSections(cluster) {
  const earlier = pastFeeds;
  const feedOf = (url) => {
    pastFeeds.set(url, earlier.get(url) ?? new Feed(url, { every: 20, oldAfter: 300 }, drawSoon));
    return pastFeeds.get(url);
  };
  pastFeeds = new Map();
  const focused = document.activeElement;
  const nodes = gpuNodes(cluster, wasOld);
  patch(byId("summary"), summary(cluster, nodes, wasOld));
  patch(byId("gpus"), grid(cluster, nodes));
  patch(byId("queue"), queue(cluster));
  patch(byId("findings"), findings(cluster));
  patch(byId("timeline"), timeline(nodes, seconds(cluster.time), feedOf));
  patch(byId("hours"), hours(feedOf));
  if (document.activeElement !== focused) focused.focus({ preventScroll: true }); // it was moved
  document.title = `${freeCount(nodes, wasOld) ?? UNKNOWN} free · GPU board`;
}

function drawAge() {
  const waiting = status.problem ? "No data" : "Reading…";
  patch(byId("age"), status.document ? `Read ${duration(status.age)} ago` : waiting);
  // It has no age in it, or a screen reader would read it out every second.
  const lead = status.isOld ? "This data is old, so no GPU is shown as free. " : "";
  patch(byId("trouble"), prose(failure || lead + status.problem));
  document.body.classList.toggle("old", status.isOld || !status.document);
}

function tick() {
  if (document.hidden) return;
  for (const feed of [status, ...pastFeeds.values()]) feed.poll();
  if (status.isOld === wasOld) drawAge();
  else drawSoon();
}

function applyFilter() {
  view.words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  drawSoon();
}

view.redraw = drawSoon;
filter.addEventListener("input", applyFilter);
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === filter || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  filter.focus();
});
document.addEventListener("visibilitychange", tick);
setInterval(tick, TICK);
applyFilter(); // a browser may have kept it through a reload
tick();
