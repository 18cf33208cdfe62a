"""The way in, for tests and scripts alike.

with boot_node(gpus=4) as node:
    node.advertise()
    node.init_swarm()
    node.create_service("train", replicas=2)
"""

from rig.driver import make_gpus
from rig.host import why_unfit
from rig.node import BareNode, Node
from rig.old_node import OldNode


def boot_node(gpus=2, toolkit="1.18.1", old=False, bare=False):
    """A node to use in a `with` block. `gpus` is a count or a list of FakeGpu.

    It advertises nothing and is in no swarm. It dies with the thread that entered the block.
    A `bare` one lacks the agent.
    """
    if reason := why_unfit(old):
        raise RuntimeError(reason)
    node_class = OldNode if old else BareNode if bare else Node
    return node_class(make_gpus(gpus) if isinstance(gpus, int) else gpus, toolkit)
