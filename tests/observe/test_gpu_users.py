from types import SimpleNamespace

from agent.model.seen import Process
from agent.observe.gpu_users import GpuUsers


class Kernel:
    """Has one process."""

    holder = Process(7, "job", ("first",), born=10)

    def exists(self, _pid):
        return True

    def process(self, _pid):
        return self.holder

    def still_has_its_pid(self, process):
        return process == self.holder


def test_a_pid_that_has_changed_hands_is_charged_to_whoever_had_it_at_the_reading():
    kernel = Kernel()
    users = GpuUsers(kernel, SimpleNamespace(by_id={"first": None, "second": None}))

    def uses():
        return [(use.gpu, use.container) for use in users.uses()]

    users.take_reading({"A": (7,)}, asked_at=11)
    assert uses() == [("A", "first")]
    kernel.holder = Process(7, "job", ("second",), born=12)
    users.take_reading({"B": (7,)}, asked_at=13)
    assert uses() == [("B", "second")]

    kernel.holder = Process(7, "job", ("first",), born=14)
    users.forget_owners()
    assert (uses(), users.fully_traced) == ([], ())
