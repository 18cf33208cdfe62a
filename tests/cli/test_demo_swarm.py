from agent.demo.swarm import show_swarm


def test_the_demos_swarm_has_enough_free_gpus_but_not_on_one_node(capsys):
    show_swarm()
    shown = capsys.readouterr().out
    assert "8 GPUs on 2 nodes, 4 free, 1 task waiting" in shown
    assert "4 are free, but at most 3 on one node; moving notebook.1" in shown
    assert max(map(len, shown.splitlines())) <= 100
