from agent.host.linux.kernel_log import KernelLog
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


DETAILED = r"""
4,1,1,-;NVRM: Xid (PCI:0000:18:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (OS Reboot)
4,2,1,-;NVRM: Xid (PCI:0000:18:00): 154, GPU recovery action changed from 0x2 (OS Reboot) to 0x0 (None)
4,3,1,-;NVRM: Xid (PCI:0000:18:00): 145, pid=4, RLW_SRC_TRACK Nonfatal XC1 i0 Link 12 (0x040988e2)
4,4,1,-;NVRM: Xid (PCI:0000:18:00): 149, NETIR_INT  Fatal   XC0 i0 Link -1
4,5,1,-;NVRM: The NVIDIA GPU 0000:2a:00.0\x0aNVRM: (PCI ID: 10de:26b5) has\x0aNVRM: fallen off the bus
4,6,1,-;nvidia: probe of 0000:3c:00.0 failed with error -1
3,7,1,-;nvidia 0000:4E:00.0: probe with driver nvidia failed with error -1
4,8,1,-;NVRM: GPU 0000:60:00.0: RmInitAdapter failed! (0x62:0x65:1792)
4,9,1,-;NVRM: The NVIDIA probe routine was not called for 3 device(s).
"""  # noqa: E501


def test_the_words_that_tell_how_grave_it_is(tmp_path):
    (tmp_path / "kmsg").write_text(DETAILED)
    assert [(x.bus_id[5:7], x.code, x.detail) for x in KernelLog(tmp_path / "kmsg").xids()] == [
        *(("18", 154, "OS Reboot"), ("18", 154, "None"), ("18", 145, "Nonfatal"), ("18", 149, "")),
        *(("2a", 0, "fallen off the bus"), ("3c", 0, ""), ("4e", 0, ""), ("60", 0, "")),
    ]
