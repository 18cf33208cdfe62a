"""The commands that the manual's pages give, for tests that type them on a node."""

import re

from rig.product import REPOSITORY


def blocks(page, heading=None):
    """The script of each shell block on a page, or under one of its headings."""
    text = (REPOSITORY / "docs" / page).read_text()
    if heading:
        text = text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    scripts = []
    for language, block in re.findall(r"```(sh|console)\n(.*?)```", text, re.DOTALL):
        typed = "\n".join(re.findall(r"^\$ (.*)", block, re.MULTILINE))
        scripts.append(block if language == "sh" else typed)
    return scripts


def follow(node, script):
    """Types a script as root, and returns what it printed. Every command must succeed."""
    __tracebackhide__ = True
    return node.run("sh", "-ec", f"cd /root; NODE=$(hostname)\n{script}", timeout=120).stdout
