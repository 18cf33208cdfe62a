"""Reads a node's place in its swarm from Docker's `info`, which workers answer too."""

from collections.abc import Mapping
from typing import Any

from agent.model.snapshot import Membership


def membership(info: Mapping[str, Any]) -> Membership:
    """Returns what `docker info` tells of the node's swarm. Outside one, there is no node id."""
    swarm = info.get("Swarm") or {}
    peers = swarm.get("RemoteManagers") or ()
    return Membership(
        node_id=swarm.get("NodeID", ""),
        address=swarm.get("NodeAddr", ""),
        is_manager=bool(swarm.get("ControlAvailable")),
        managers=tuple(sorted((peer["NodeID"], host_of(peer["Addr"])) for peer in peers)),
        certificates=f"{info.get('DockerRootDir', '')}/swarm/certificates",
        trust_root=((swarm.get("Cluster") or {}).get("TLSInfo") or {}).get("TrustRoot", ""),
    )


def host_of(address: str) -> str:
    """Returns the host of a `host:port` address, without the brackets of IPv6."""
    return address.rpartition(":")[0].strip("[]")
