"""Behaviour of Docker itself that the agent's design rests on."""

from rig.swarm import double_book, form_swarm


def test_swarm_double_books_a_gpu_after_a_manager_restart(boot):
    manager, worker = boot(gpus=0), boot(gpus=4, toolkit="1.19.0")
    worker.advertise()
    form_swarm(manager, worker)

    first, second = (worker.tasks(service)[0] for service in double_book(manager, worker))

    shared = worker.driver.gpus[2].uuid
    assert worker.assigned(first) == worker.assigned(second) == [shared]
    assert worker.reachable(first) == worker.reachable(second) == {shared}
