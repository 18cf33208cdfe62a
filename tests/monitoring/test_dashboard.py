"""The figures that the dashboard's queries give for known series, by promtool."""

import json

import pytest
import yaml

from rig.process import run_on_host
from rig.prometheus import MONITORING, require

ADA = 'stack="ml", service="train", owner="ada"'
HOT = 'node="a", gpu="1", health="degraded", cause="thermal-slowdown"'
# One sample a minute, for two hours.
SERIES = {
    'gpu_state{node="a", gpu="0", kind="gpu", state="free"}': "1x120",
    'gpu_state{node="a", gpu="1", kind="gpu", state="free"}': "0x120",
    'gpu_state{node="a", gpu="1", kind="gpu", state="held"}': "1x120",
    'gpu_state{node="b", gpu="2", kind="gpu", state="free"}': "1x120",
    'gpu_state{node="b", gpu="3", kind="big", state="free"}': "0x120",
    'gpu_state{node="b", gpu="4", kind="(lease)", state="free"}': "1x120",
    'gpu_state{node="b", gpu="5", state="free"}': "1x120",
    'findings{node="a", code="idle-reservation"}': "2x120",
    'findings{node="a", code="wrong-gpu"}': "1x120",
    f'gpu_held_seconds_total{{node="a", {ADA}}}': "0+120x120",
    f'gpu_held_seconds_total{{node="b", {ADA}}}': "0+60x90 60+60x29",  # its agent restarts
    f'gpu_busy_seconds_total{{node="a", {ADA}}}': "0+30x120",
    'gpu_utilization_ratio{node="a", gpu="0"}': "0x120",
    'gpu_utilization_ratio{node="a", gpu="1"}': "1x120",
    'gpu_memory_used_bytes{node="a", gpu="1"}': "20x120",
    'gpu_memory_bytes{node="a", gpu="0"}': "80x120",
    'gpu_memory_bytes{node="a", gpu="1"}': "80x120",
    'gpu_health{node="a", gpu="0", health="ok"}': "1x120",
    f"gpu_health{{{HOT}}}": "1x120",
    'gpu_temperature_celsius{node="a", gpu="0"}': "40x120",
    'gpu_temperature_celsius{node="a", gpu="1"}': "95x120",
    'gpu_power_watts{node="a", gpu="0"}': "70x120",
    'gpu_power_watts{node="a", gpu="1"}': "600x120",
}
ANSWERS = {
    "Free GPUs": [{'kind="gpu"': 2, 'kind="big"': 0, 'kind="(lease)"': 1}],
    "Idle reservations": [{"": 2}],
    "GPUs by state": [{'state="free"': 4, 'state="held"': 1}],
    "GPU-hours": [{ADA: 3}, {ADA: 0.5}],
    "Utilisation and memory": [{'node="a"': 0.5}, {'node="a"': 0.25}],
    "Unhealthy GPUs": [{HOT: 1}],
    "Temperature": [{'node="a"': 95}],
    "Power": [{'node="a"': 670}],
}


@pytest.mark.parametrize("title", ANSWERS)
def test_a_panel_gives_the_right_figures(title, tmp_path):
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    (targets,) = (panel["targets"] for panel in panels if panel["title"] == title)
    queries = [
        {
            "expr": target["expr"].replace("$node", ".+").replace("$__range", "1h"),
            "eval_time": "2h",
            "exp_samples": [{"labels": f"{{{key}}}", "value": n} for key, n in answer.items()],
        }
        for target, answer in zip(targets, ANSWERS[title], strict=True)
    ]
    series = [{"series": f"swarm_gpu_agent_{key}", "values": n} for key, n in SERIES.items()]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": queries}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [test]}))
    promtool = require("promtool", "prometheus")
    assert "SUCCESS" in run_on_host(promtool, "test", "rules", tmp_path / "test.yml")
