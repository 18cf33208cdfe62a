// Draws the counts at the top, and the grid of every node's GPUs.

import { h } from "./dom.js";
import { LOOKS, freeCount, idleSeconds, isDegraded, isSilent } from "./states.js";
import { details, heading, matches, name, note, nothing, prose, table } from "./view.js";
import {
  UNKNOWN,
  counted,
  duration,
  gibibytes,
  listing,
  measured,
  model,
  number,
  seconds,
} from "./words.js";

const MOST_WITH_TILES = 24; // of more nodes, each GPU is a small square
const COLUMNS = ["GPU", "State", "Holder", "Owner", "Held", "Idle", "Load", "Memory", "Health"];

export function summary(status, nodes, isOld) {
  const gpus = nodes.flatMap((node) => node.gpus);
  const count = (look) => gpus.filter((gpu) => gpu.look === look).length;
  const free = freeCount(nodes, isOld);
  const models = status.totals
    .filter((total) => total.model && !isOld)
    .map((total) =>
      h(
        "li",
        { key: total.model },
        h("b", {}, number(total.bookable)),
        " ",
        name(model(total.model)),
        total.most_on_one_node < total.bookable &&
          h("small", {}, ` up to ${total.most_on_one_node} on a node`),
      ),
    );
  const others = Object.keys(LOOKS)
    .filter((look) => look !== "free")
    .map((look) =>
      h(
        "li",
        { "data-zero": count(look) === 0 },
        h("b", {}, number(count(look))),
        h("span", {}, square(look), LOOKS[look].title),
      ),
    );
  const silent = nodes.filter(isSilent).map((node) => node.hostname);
  return [
    h(
      "div.card.vacant",
      { "data-zero": !free },
      h(
        "p",
        {},
        h("b", {}, free === null ? UNKNOWN : number(free)),
        " ",
        h("span", {}, square("free"), `free of ${number(gpus.length)}`),
      ),
      h("ul", {}, models),
    ),
    h("ul.card.counts", {}, others),
    silent.length > 0 &&
      h(
        "p.warning",
        {},
        h("b", {}, `${counted(silent.length, "node")} silent: `),
        name(listing(silent)),
        ". Only Swarm's bookings are known there.",
      ),
    status.notes.map((words) => h("p.warning", {}, prose(words))),
  ];
}

export function grid(status, nodes) {
  const shown = nodes.filter((node) => node.gpus.some((gpu) => matches(gpu.texts)));
  const isDense = shown.length > MOST_WITH_TILES;
  const now = seconds(status.time);
  const count = counted(nodes.length, "node");
  return [
    heading(
      "GPUs",
      h("span", {}, shown.length < nodes.length ? `${shown.length} of ${count}` : count),
    ),
    !shown.length && nothing("No node of this swarm offers a GPU."),
    h(
      isDense ? "div.nodes.dense" : "div.nodes",
      { key: "nodes" },
      shown.map((node) => card(node, isDense, now)),
    ),
  ];
}

function card(node, isDense, now) {
  const free = node.gpus.filter((gpu) => gpu.look === "free").length;
  const models = [...new Set(node.gpus.map((gpu) => model(gpu.name)))].filter(Boolean).join(", ");
  const head = h(
    "span.head",
    {},
    h("b", {}, name(node.hostname)),
    !isDense && h("span.model", {}, models),
    node.availability !== "active" && h("span.badge", {}, node.availability),
    isSilent(node) && h("span.badge.warn", {}, node.state === "down" ? "down" : "silent"),
    free > 0 && h("span.badge.good", {}, `${free} free`),
  );
  const cells = h(isDense ? "span.squares" : "span.tiles", {}, node.gpus.map(isDense ? dot : tile));
  return details("details.card.node", `node ${node.id}`, [head, cells], () => [
    isSilent(node) && note(prose(node.problem)),
    table(
      `GPUs of ${node.hostname}`,
      COLUMNS,
      node.gpus.map((gpu) => row(gpu, now)),
    ),
    note(
      [models, node.role, node.address, node.version && `agent ${node.version}`]
        .filter(Boolean)
        .join(" · "),
    ),
  ]);
}

const square = (look) => h(`span.square.${look}`, { "aria-hidden": "true" }, LOOKS[look].sign);

const holders = (gpu) =>
  listing(
    gpu.holders.map((holder) => holder.name),
    3,
  ) || (gpu.state === "held" ? "a process" : "");

const owners = (gpu) =>
  [...new Set(gpu.holders.map((holder) => holder.owner))].filter(Boolean).join(", ");

const memory = (gpu) => `${gibibytes(gpu.memory_used_bytes)}/${gibibytes(gpu.memory_bytes)}G`;

function marks(gpu) {
  const facts = [gpu.word, holders(gpu), owners(gpu), gpu.health?.cause].filter(Boolean);
  return {
    title: `GPU ${gpu.number ?? UNKNOWN}: ${facts.join(", ")}`,
    "data-faint": !matches(gpu.texts),
  };
}

function dot(gpu) {
  const attributes = { ...marks(gpu), role: "img", "data-degraded": isDegraded(gpu) };
  return h(`span.square.${gpu.look}`, attributes, LOOKS[gpu.look].sign, isDegraded(gpu) && "!");
}

function tile(gpu) {
  const isUsed = gpu.holders.length > 0 || gpu.state === "held";
  const share = gpu.memory_used_bytes / gpu.memory_bytes || 0;
  const fault = gpu.look === "faulty" && gpu.health?.cause?.replaceAll("-", " ");
  const size = gpu.memory_bytes ? `${gibibytes(gpu.memory_bytes)}G` : "";
  return h(
    `span.tile.${gpu.look}`,
    marks(gpu),
    h("span.line", {}, h("span", {}, gpu.number), isUsed && h("span.word", {}, gpu.word)),
    isUsed
      ? h("b", {}, name(holders(gpu)))
      : h("b.state", {}, `${LOOKS[gpu.look].sign} ${gpu.word}`),
    isUsed && h("span.owner", {}, name(owners(gpu))),
    isDegraded(gpu) && h("span.badge.warn", {}, "degraded"),
    !isUsed && h("span.about", {}, fault || size),
    isUsed &&
      gpu.name && [
        h(
          "span.line.figures",
          {},
          h("span", {}, measured(gpu.utilization, "%")),
          h("span", {}, memory(gpu)),
        ),
        h("span.line", {}, meter(gpu.utilization / 100), meter(share)),
      ],
  );
}

const meter = (share) => h("span.meter", { vars: { share } });

function row(gpu, now) {
  const starts = gpu.holders
    .filter((each) => each.held_since)
    .map((each) => seconds(each.held_since));
  const { state, cause, temperature_celsius: celsius, power_watts: watts } = gpu.health ?? {};
  const health = [
    cause ? `${state} (${cause})` : (state ?? UNKNOWN),
    celsius && `${celsius} °C`,
    watts && `${watts} W`,
  ];
  const isHeld = gpu.holders.length > 0;
  return [
    h("span", { title: gpu.uuid ?? undefined }, gpu.number ?? UNKNOWN),
    [square(gpu.look), " ", gpu.word],
    name(gpu.holders.map((holder) => holder.name).join(", ") || holders(gpu)),
    name(owners(gpu)),
    isHeld && duration(starts.length ? now - Math.min(...starts) : null),
    isHeld && duration(idleSeconds(gpu)),
    measured(gpu.utilization, "%"),
    gpu.name ? memory(gpu) : UNKNOWN,
    health.filter(Boolean).join(" · "),
  ];
}
