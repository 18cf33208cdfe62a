"""Decides who may ask an agent for what.

A manager may do anything. The token reads, and a node may ask about its own tasks. Swarm revokes
no certificate, so a manager's counts only while this node's dockerd lists it as one.
"""

from typing import Literal, NamedTuple

from agent.model.snapshot import Membership

Need = Literal["read", "change"]


class Caller(NamedTuple):
    """Holds what a request has proved about its sender."""

    node_id: str = ""  # from a certificate that this swarm has signed
    has_managers_certificate: bool = False
    has_token: bool = False


def is_manager(caller: Caller, own: Membership) -> bool:
    """Tells whether the caller is a manager now, as far as this node can know."""
    listed = dict(own.managers)
    return caller.has_managers_certificate and (not listed or caller.node_id in listed)


def refusal(caller: Caller, need: Need, own: Membership, about_node: str | None = None) -> str:
    """Says why the caller may not do this, or returns an empty string.

    `about_node` is the node whose tasks a question is about.
    """
    if is_manager(caller, own):
        return ""
    if need == "change":
        return "Only a manager may change this node, so run the command on one."
    if caller.has_token or (caller.node_id and caller.node_id == about_node):
        return ""
    if caller.has_managers_certificate:
        return "This node does not know the sender as one of its managers."
    if caller.node_id:
        return "A worker may ask only about its own tasks."
    return "Show a manager's certificate, or send the cluster's token as a bearer token."
