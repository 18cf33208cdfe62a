// Decides how a GPU is shown. Only one that Swarm could book now is ever called free.

import { duration, model } from "./words.js";

const IDLE_AFTER = 600; // seconds; a shorter pause is part of most work

// Each look has a sign, so that colour is never the only one.
export const LOOKS = {
  free: { sign: "+", title: "free" },
  held: { sign: "●", title: "held" },
  idle: { sign: "z", title: "idle" },
  faulty: { sign: "✕", title: "faulty" },
  out: { sign: "–", title: "unavailable" },
  unknown: { sign: "?", title: "unknown" },
};

/** Returns a GPU's look, and its state in a word or two. */
function stateOf(node, gpu, isOld) {
  if (gpu.state === "faulty") return { look: "faulty", word: "faulty" };
  if (gpu.state === "cordoned" || gpu.state === "excluded") return { look: "out", word: gpu.state };
  if (gpu.state === "held") {
    const idle = idleSeconds(gpu);
    if (idle >= IDLE_AFTER) return { look: "idle", word: `idle ${duration(idle).split(" ")[0]}` };
    const isBooked = gpu.holders.length && gpu.holders.every((each) => each.source === "swarm");
    return { look: "held", word: isBooked ? "booked" : "held" };
  }
  if (gpu.state !== "free" || isOld) return { look: "unknown", word: "unknown" };
  if (gpu.bookable) return { look: "free", word: "free" };
  if (gpu.for_lease) return { look: "out", word: "for lease" };
  if (node.state !== "ready") return { look: "out", word: "node away" };
  return {
    look: "out",
    word: { drain: "drained", pause: "paused" }[node.availability] ?? "unoffered",
  };
}

/** Returns for how long none of a GPU's holders has worked, or null if that is not known. */
export function idleSeconds(gpu) {
  const times = gpu.holders.map((holder) => holder.idle_seconds);
  return times.length && !times.includes(null) ? Math.min(...times) : null;
}

export const isDegraded = (gpu) => gpu.health?.state === "degraded";

export const isSilent = (node) => node.agent !== "ok";

/** Counts the free GPUs of `gpuNodes`, or returns null if nothing is known. */
export function freeCount(nodes, isOld) {
  if (isOld || (nodes.length > 0 && nodes.every(isSilent))) return null;
  return nodes.flatMap((node) => node.gpus).filter((gpu) => gpu.look === "free").length;
}

/** Lists the nodes that have GPUs, each GPU with its state and the texts that a filter searches. */
export function gpuNodes(status, isOld) {
  const withState = (node, gpu) => {
    const state = stateOf(node, gpu, isOld);
    const who = gpu.holders.flatMap((each) => [each.name, each.owner, each.service, each.stack]);
    const marks = [
      LOOKS[state.look].title,
      isDegraded(gpu) && "degraded",
      isSilent(node) && "silent",
    ];
    const texts = [node.hostname, model(gpu.name), state.word, ...marks, ...who];
    return { ...gpu, ...state, texts: texts.filter(Boolean) };
  };
  const byName = new Intl.Collator("en", { numeric: true }).compare;
  return status.nodes
    .filter((node) => node.gpus.length)
    .map((node) => ({ ...node, gpus: node.gpus.map((gpu) => withState(node, gpu)) }))
    .sort((one, other) => byName(one.hostname, other.hostname));
}
