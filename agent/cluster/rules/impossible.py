"""Explains needs that no node could meet, even if it were active and empty."""

import difflib
import shlex
from collections.abc import Sequence

from agent.cluster.records import Needs, SwarmNode
from agent.cluster.rules import fit
from agent.cluster.rules.bookings import holds_gpus
from agent.cluster.scheduling_records import Explanation
from agent.model.phrases import listing

_KEYS = (
    "node.id, node.hostname, node.ip, node.role, node.platform.os, node.platform.arch, "
    "node.labels.NAME or engine.labels.NAME"
)


def why_impossible(needs: Needs, nodes: Sequence[SwarmNode]) -> Explanation | None:
    """Explains why no node could ever meet these needs, or returns None if one could.

    It needs no service or task, so it also judges a stack that is not deployed.
    """
    if problem := _unknown_kind(needs, nodes):
        return problem
    large = [node for node in nodes if fit.is_large_enough(needs, node)]
    if not large:
        return _exceeds_node(needs, nodes)
    allowed = [node for node in large if fit.is_allowed(needs, node)]
    if not allowed:
        return _constraint_unmet(needs, large, nodes)
    return _exceeds_machine(needs, allowed)


def too_small_for_global(needs: Needs, node: SwarmNode) -> Explanation:
    """Explains that a global service has a task for a node that offers too little."""
    return Explanation(
        "exceeds-node",
        f"A global service has a task for every node, and {node.hostname} does not offer "
        f"{reservation(needs)}.",
        "Add a constraint that only the GPU nodes meet.",
    )


def reservation(needs: Needs) -> str:
    """Puts a task's generic resources into words, as in "4 NVIDIA-GPU and 80 VRAM"."""
    return listing(f"{count} {kind}" for kind, count in fit.least(needs).items())


def kind_meant(unknown: str, nodes: Sequence[SwarmNode]) -> str:
    """Guesses which kind an unknown one was meant to be.

    Returns the kind spelt most like it, else the swarm's only kind of GPU, else an empty string.
    """
    offered = {kind: amount for node in nodes for kind, amount in node.resources.items()}
    of_gpus = sorted(name for name, amount in offered.items() if holds_gpus(name, amount))
    return _closest(unknown, sorted(offered)) or (of_gpus[0] if len(of_gpus) == 1 else "")


def _unknown_kind(needs: Needs, nodes: Sequence[SwarmNode]) -> Explanation | None:
    if needs.named:
        return Explanation(
            "unknown-kind",
            f"It reserves {needs.named[0]} by name, and Swarm can only schedule a count.",
            "Reserve a number of GPUs, and choose the node with a constraint.",
        )
    offered = {kind: amount for node in nodes for kind, amount in node.resources.items()}
    kind = next((kind for kind in needs.resources if kind not in offered), None)
    if kind is None:
        return None
    if not offered:
        return Explanation(
            "unknown-kind",
            f"No node offers `{kind}`, or any other generic resource.",
            "Run `swarm-gpu-agent doctor` on a GPU node: it says why its GPUs are not advertised.",
        )
    if meant := kind_meant(kind, nodes):
        return Explanation(
            "unknown-kind",
            f"No node offers `{kind}`; did you mean {meant}?",
            f"Reserve the kind {meant} in its place, spelt exactly so.",
        )
    return Explanation(
        "unknown-kind",
        f"No node offers `{kind}`. The swarm has {listing(sorted(offered))}.",
        "Reserve one of those, or run `swarm-gpu-agent doctor` on the node that should offer it.",
    )


def _closest(word: str, known: Sequence[str]) -> str:
    by_lower = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return by_lower[close[0]] if close else ""


def _exceeds_node(needs: Needs, nodes: Sequence[SwarmNode]) -> Explanation:
    for kind, count in fit.least(needs).items():
        largest = max(nodes, key=lambda node: fit.offer(node, kind))
        if (most := fit.offer(largest, kind)) < count:
            return Explanation(
                "exceeds-node",
                f"A task needs {count} {kind}, but the largest node, {largest.hostname}, "
                f"offers {most}. A task cannot span nodes.",
                f"Reserve at most {most} for each task, and run more replicas.",
            )
    return Explanation(
        "exceeds-node",
        f"A task needs {reservation(needs)}, and no one node offers all of that.",
        "Reserve only kinds that one node offers together.",
    )


def _constraint_unmet(
    needs: Needs, large: Sequence[SwarmNode], nodes: Sequence[SwarmNode]
) -> Explanation:
    no_node = f"No node that offers {reservation(needs)}" if needs.resources else "No node"
    for text in needs.constraints:
        if not any(fit.meets(node, text) for node in large):
            return _one_unmet(text, no_node, large, nodes)
    if not any(fit.runs_on(node, needs.platforms) for node in large):
        built_for = listing(dict.fromkeys(f"{p.os}/{p.architecture}" for p in needs.platforms))
        have = listing(sorted({f"{n.platform.os}/{n.platform.architecture}" for n in large}))
        return Explanation(
            "constraint-unmet",
            f"{no_node} can run its image, which is for {built_for}.",
            f"Use an image that is built for {have}.",
        )
    terms = [f"`{text}`" for text in needs.constraints]
    if not all(fit.runs_on(node, needs.platforms) for node in large):
        terms.append("its image's platform")
    return Explanation(
        "constraint-unmet",
        f"{no_node} meets {listing(terms)} at once.",
        "Every constraint must hold on the same node. Remove one, or label a node to meet all.",
    )


def _one_unmet(
    text: str, no_node: str, large: Sequence[SwarmNode], nodes: Sequence[SwarmNode]
) -> Explanation:
    key, equals, value = fit.parse(text)
    if fit.value_on(large[0], key) is None:
        return Explanation(
            "constraint-unmet",
            f"Swarm does not know the key of `{text}`, so no node meets it.",
            f"Write {_KEYS}.",
        )
    values = sorted(filter(None, {fit.value_on(node, key) for node in large}))
    found = f"There, {key} is {listing(values)}." if values else f"None of them has {key}."
    message = f"{no_node} meets `{text}`. {found}"
    if small := [node.hostname for node in nodes if fit.meets(node, text)]:
        message += f" It holds only on {listing(small, 4)}, with too little to offer."
    fix = "Correct the constraint, or remove it"
    if equals and key.lower().startswith("node.labels."):
        label = shlex.quote(f"{key[len('node.labels.') :]}={value}")
        fix += f", or run `docker node update --label-add {label} NODE`"
    return Explanation("constraint-unmet", message, f"{fix}.")


def _exceeds_machine(needs: Needs, allowed: Sequence[SwarmNode]) -> Explanation | None:
    most_memory = max(node.memory_bytes for node in allowed)
    most_cpus = max(node.nano_cpus for node in allowed)
    if needs.memory_bytes > most_memory:
        wanted, most = f"{fit.memory(needs.memory_bytes)} of memory", fit.memory(most_memory)
    elif needs.nano_cpus > most_cpus:
        wanted, most = fit.cpus(needs.nano_cpus), fit.cpus(most_cpus)
    else:
        return None
    return Explanation(
        "other-resources",
        f"A task reserves {wanted}, but no node that could take it has more than {most}.",
        "Lower that reservation.",
    )
