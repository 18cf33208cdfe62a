import re

STORY = (
    *("SIMULATED", "advertised", "finding_opened wrong-gpu", "VICTIM"),
    *("task_replaced", "finding_resolved"),
    *(
        "finding_opened idle-reservation notebook.1",
        "Its owner is bob",
        "36G/80G 0% 31C 72W notebook.1",
    ),
    *("usage --by owner", r"ada 24\.0\S* 23\.0"),
)


def test_the_demo_tells_the_whole_story(agent):
    result = agent("demo")
    assert result.returncode == 0, result.stderr
    told = " ".join(result.stdout.split())
    assert re.search(".*".join(STORY), told), result.stdout
    assert re.search(r"bob 24\.0\S* 2\.0", told)
    assert max(map(len, result.stdout.splitlines())) <= 100
