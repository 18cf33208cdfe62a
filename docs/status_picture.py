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
    with boot_node(gpus=2, toolkit="1.18.1") as node:
        node.run("hostname", "gpu-node-1")
        node.write("/run/kmsg", "")
        agent = swarm_with_agent(node)
        agent.configure(paths={"kernel_log": "/run/kmsg"})
        node.create_service("train", replicas=2)
        for task in node.tasks("train"):
            node.compute(task)
        on_a_terminal = "import pty; pty.spawn(['swarm-gpu-agent', 'status'])"
        env = {"TERM": "xterm", "COLUMNS": str(WIDTH)}
        return node.run("python3", "-c", on_a_terminal, env=env).stdout


def main() -> None:
    console = Console(record=True, width=WIDTH, file=io.StringIO(), color_system="standard")
    console.print(Text.from_ansi(f"$ sudo swarm-gpu-agent status\n{coloured_status().rstrip()}"))
    PICTURE.write_text(console.export_svg(title="", code_format=TEMPLATE, unique_id="status"))


if __name__ == "__main__":
    main()
