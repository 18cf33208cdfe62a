"""A meter on a clock that the test moves, and short ways to write down load and holds."""

from dataclasses import replace

from agent.model.activity import Account, GpuHold, GpuLoad, ProcessLoad, Seconds
from agent.usage.rules import holders
from agent.usage.rules.hold_counter import Now
from agent.usage.rules.meter import Meter
from rig.scenes import A, config, id_of, judge, pid_of

EPOCH = 1_800_000_000.0
GIB = 2**30
PATIENCE = 3.0


def load(gpu=A, span=1.0, memory=GIB, **worked):
    """Each keyword is a container, with a _ for its dot, and says whether its process worked."""
    processes = {
        pid_of(name.replace("_", ".")): ProcessLoad(memory, verdict, 0 if verdict is None else span)
        for name, verdict in worked.items()
    }
    return {gpu: GpuLoad(processes=processes)}


def hold(key, start, end, gpu=A, name="train.1", account=("ml", "train", "ana"), **fields):
    """One that has ended, at times since EPOCH."""
    seconds = Seconds(end - start, end - start, end - start)
    times = (EPOCH + start, EPOCH + end, end)
    made = GpuHold(key, gpu, id_of(name), "", name, Account(*account), *times, seconds, ended=True)
    return replace(made, **fields)


class Metered:
    def __init__(self, still_open=(), uptime=1000.0, **usage):
        self.meter = Meter(still_open)
        self.usage = config(usage=usage).usage
        self.now = Now(EPOCH + uptime, uptime)
        self.events = []

    def see(self, *things, load=None, **fields):
        """The node changes, and NVML answers, with no time passing."""
        self.assessment = judge(*things, **fields)
        self.turn(load or {})
        return self

    def turn(self, load):
        self.events += self.meter.advance(self.assessment, load, self.usage, self.now, PATIENCE)

    def run(self, seconds, load=None, every=1, answers=True):
        for _ in range(seconds // every):
            self.skip(every).turn((load or {}) if answers else None)
        return self

    def skip(self, seconds, clock_step=0):
        self.now = Now(self.now.wall + seconds + clock_step, self.now.uptime + seconds)
        return self

    def restart(self, after):
        """Another daemon, with what this one has put in the database."""
        later = Metered(self.meter.checkpoint().holds, self.now.uptime + after)
        later.usage = self.usage
        return later

    def holder(self, name):
        return self.meter.activity.holders[id_of(name)]

    def seconds(self, name):
        (found,) = (each for each in self.meter.checkpoint().holds if each.name == name)
        return found.seconds

    def findings(self):
        return list(
            holders.findings(self.assessment, self.meter.idleness, self.usage, self.meter.owners)
        )

    def judged(self):
        return replace(
            self.assessment, may_be_idle=holders.undecided(self.assessment, self.meter.idleness)
        )
