"""Draws the README's picture from `status` on a real test node.

As root: .venv/bin/python -m docs.status_picture
"""

import io
from pathlib import Path

from rich.console import Console
from rich.text import Text

from agent.report.screen import WIDTH
from tests.rig.agent import swarm_with_agent
from tests.rig.boot import boot_node
from tests.rig.wait import wait_for

PICTURE = Path(__file__).with_name("status.svg")
# rich's own template would fetch a font from elsewhere.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font-family: monospace; font-size: {char_height}px; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def coloured_status() -> str:
    with boot_node(gpus=4, toolkit="1.18.1") as node:
        node.run("hostname", "gpu-node-1")
        node.write("/run/kmsg", "")
        agent = swarm_with_agent(node)
        agent.configure(paths={"kernel_log": "/run/kmsg"})
        agent.start()
        node.create_service("train", replicas=2, args=["--container-label=owner=ada"])
        for task in node.tasks("train"):
            pid = node.inspect(task)["State"]["Pid"]
            node.driver.add_process(0, pid, memory=36 * 2**30)  # the first that it can reach
            node.driver.set_work(pid, 49)
        wait_for(lambda: _is_metered(agent.status()), "the jobs to be seen at work", 90)
        on_a_terminal = "import pty; pty.spawn(['swarm-gpu-agent', 'status'])"
        env = {"TERM": "xterm", "COLUMNS": str(WIDTH), "LINES": "60"}
        return node.run("python3", "-c", on_a_terminal, env=env).stdout


def _is_metered(status: dict) -> bool:
    return all(container["idle_seconds"] is not None for container in status["containers"])


def main() -> None:
    console = Console(record=True, width=WIDTH, file=io.StringIO(), color_system="standard")
    console.print(Text.from_ansi(f"$ swarm-gpu-agent status\n{coloured_status().rstrip()}"))
    PICTURE.write_text(console.export_svg(title="", code_format=TEMPLATE, unique_id="status"))


if __name__ == "__main__":
    main()
