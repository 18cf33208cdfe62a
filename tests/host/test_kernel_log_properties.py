import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from agent.host.linux.kernel_log import KernelLog
from tests.texts import damaged, made_of

XID = "4,{sequence},5000,-;NVRM: Xid (PCI:0000:{bus:02X}:00): {code}, pid=7, name={name}\n"
xids = st.fixed_dictionaries(
    {
        "sequence": st.integers(0, 2**64 - 1),
        "bus": st.integers(0, 255),
        "code": st.integers(1, 200),
        "name": st.sampled_from(["python", "NVRM: Xid (PCI:0000:01:00): 79", "a;b"]),
    }
)
records = xids.map(lambda fields: XID.format(**fields))
noise = made_of("6,1,1,-;", "usb 1-1", "NVRM: ", " SUBSYSTEM=pci", "\n")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("kernel") / "kmsg"


def read(path, *parts):
    """As the log grows by each part in turn."""
    path.write_bytes(b"")
    log = KernelLog(path)
    with path.open("ab", buffering=0) as file:
        for part in parts:
            file.write(part)
            log.xids()
    return {(xid.bus_id, xid.code): xid.sequence for xid in log.xids()}


@given(st.lists(st.tuples(noise, xids), max_size=4), st.data())
def test_the_latest_of_each_xid_is_found_wherever_the_reads_fall(path, entries, data):
    text = "".join(f"{junk}\n{XID.format(**fields)}" for junk, fields in entries).encode()
    cut = data.draw(st.integers(0, len(text)))
    expected = {(f"0000:{f['bus']:02x}:00.0", f["code"]): f["sequence"] for _, f in entries}
    assert read(path, text[:cut], text[cut:]) == expected


@given(st.one_of(st.binary(), damaged(records).map(str.encode)))
@example(XID.format(sequence=1, bus=1, code="9" * 5000, name="").encode())
def test_any_bytes_give_only_xids_that_they_mention(path, content):
    for _bus, code in read(path, content + b"\n"):
        assert b"NVRM: Xid" in content
        assert str(code).encode() in content
