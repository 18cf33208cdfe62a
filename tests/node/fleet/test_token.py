"""One token for the fleet, whichever hosts each rollout takes."""

from rig.agent import CONFIG, Agent
from rig.fleet import LINK, TOKEN, in_service


def test_the_token_outlasts_a_limit_and_a_different_one_is_never_replaced(boot_fleet):
    fleet = boot_fleet(in_service, {"manager": 0}, {"worker": 2})
    manager, worker = fleet.manager, fleet["worker"]
    fleet.set(cluster=True, metrics_port=29900)

    run = fleet.roll_out("--check", "--diff", "--limit=worker")
    assert f"+ listen: {fleet.cluster.address(worker)}:29900" in run.text
    for path in ("/opt/swarm-gpu-agent", CONFIG, LINK, TOKEN):
        assert not worker.path(path).exists()

    # A lost GPU that Swarm is not offered fails nothing.
    lost = worker.driver.gpus[1].uuid
    worker.advertise([worker.driver.gpus[0].uuid])
    worker.driver.lose(1)
    fleet.set("worker", host_config={"gpus": {"exclude": [lost]}})
    run = fleet.roll_out("--limit=worker", "--diff", "-v")
    token = worker.read(TOKEN)
    assert "does not work on manager yet" in run.text
    assert worker.run("stat", "--format=%U %a", TOKEN).stdout == "root 600\n"
    journal = worker.run("journalctl", "--all", "--output=export").stdout
    assert (len(token.strip()), token.strip() in run.output + journal) == (48, False)

    manager.write(TOKEN, "another\n")
    run = fleet.roll_out("--limit=worker", "-v", check=False)
    assert (run.returncode != 0, run.changed) == (True, set())
    assert "hold different tokens" in run.text
    assert (token.strip() in run.output, "another" in run.output) == (False, False)
    assert (worker.read(TOKEN), manager.read(TOKEN)) == (token, "another\n")

    # Whoever cannot be asked may have the only copy.
    manager.run("rm", TOKEN)
    fleet.controller.add_dead_gpu_node("dead")
    worker.run("mv", TOKEN, "/root/token")
    run = fleet.roll_out("--limit=manager", check=False)
    assert (run.failed, "dead could not be asked" in run.text) == ({"manager"}, True)

    worker.run("mv", "/root/token", TOKEN)
    fleet.roll_out("--limit=manager")
    assert (worker.read(TOKEN), manager.read(TOKEN)) == (token, token)
    assert "gpu-fault" in Agent(manager).run("cluster", "status", check=False).stdout

    assert fleet.play("remove.yml", "--limit=manager").changed == {"manager"}
    assert not manager.path(LINK).exists()
