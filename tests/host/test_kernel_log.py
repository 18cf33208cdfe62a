from agent.host.kernel_log import KernelLog
from agent.model.stored import Xid

LOG = """\
4,901,7100,-;NVRM: Xid (PCI:0000:3B:00): 13, pid=4, name=python, Graphics Exception
4,902,7200,-;NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', GPU has fallen off the bus.
 SUBSYSTEM=pci
4,903,7300,-,caller=T9;NVRM: Xid (PCI:000f:01:00 GPU-I:05): 95, Uncontained
4,904,7400,-;NVRM: Xid (0000:02:00): 48, an old driver
6,905,7500,-;x;NVRM: Xid (PCI:0000:99:00): 79[12]: segfault in a process with a crafted name
4,906,7600,-;NVRM: Xid (PCI:0000:3b:00): 7"""


def test_records_are_read_as_they_arrive(tmp_path):
    path = tmp_path / "kmsg"
    path.write_text(LOG)
    log = KernelLog(path)
    assert log.xids() == [
        Xid("0000:3b:00.0", 13, 901),
        Xid("0000:3b:00.0", 79, 902),
        Xid("000f:01:00.0", 95, 903),
        Xid("0000:02:00.0", 48, 904),
    ]
    with path.open("a") as file:
        file.write("9, again\n")
    assert (len(log.xids()), log.xids()[1]) == (4, Xid("0000:3b:00.0", 79, 906))
