"""Tells the gate and the agent how to know the container of `doctor --try`.

It sleeps, and starts CUDA without a context, so it takes nothing from a job on the same GPU.
"""

LABEL = "swarm-gpu-agent.trial"  # its value names the process that the trial belongs to
PROGRAM = "/swarm-gpu-agent-trial/sleep"  # a runtime is told no labels, so the gate goes by this
