"""The board's page in Chromium, served by the real server."""

import re
import threading

import pytest
from playwright.sync_api import expect

from agent.board.documents import STATUS_REST
from agent.demo.team import NODES, Node, Team, Work
from agent.util.errors import NoAnswerError
from rig.wait import wait_for

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
REVERSED = "ada\u202egnp.exe\x1b[2J\n\u200b"
SPELT_OUT = r"ada\u202egnp.exe\u001b[2J\u000a\u200b"

# Returns the lowest contrast of any text with its background, as WCAG reckons it.
LEAST_CONTRAST = """() => {
  const light = (colour) => {
    const [r, g, b] = colour.match(/[\\d.]+/g).map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
  return Math.min(...[...document.body.querySelectorAll("*")].filter(hasText).map((element) => {
    const ratio = light(getComputedStyle(element).color) / light(behind(element));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


def visit(page, board):
    page.goto(board.url)
    expect(page.locator(".bar").first).to_be_attached()
    expect(page.locator(".hours").first).to_be_attached()


def refresh(page, board):
    """Makes the next reading due, for the board and for the page."""
    board.now += STATUS_REST
    page.clock.fast_forward(3000)


def card(page, hostname):
    return page.locator(".node").filter(has=page.get_by_text(hostname, exact=True))


def is_no_wider_than_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_it_shows_the_gpus_the_queue_the_findings_and_the_past(page, board):
    visit(page, board)
    expect(page).to_have_title("8 free · GPU board")
    tiles = card(page, "gpu-2").locator(".tile")
    expect(tiles.nth(0)).to_have_text(re.compile(r"0heldfinetune\.1chen\d\d%71/80G"))
    expect(tiles.nth(4)).to_contain_text("idle 5hnotebook.1bob0%")
    expect(tiles.nth(5)).to_contain_text("free")
    expect(tiles.nth(6)).to_contain_text("faultyecc uncorrectable")
    expect(card(page, "gpu-3").locator(".tile").nth(1)).to_contain_text("degraded")

    status = board.team.status()
    for job in status["jobs"]:
        expect(page.locator("#queue li", has_text=job["name"]).first).to_be_visible()
        expect(page.locator("#queue")).to_contain_text(job["reason"])
    expect(page.locator("#queue")).to_contain_text(status["pending"][0]["message"])
    for finding in status["findings"]:
        expect(page.locator("#findings")).to_contain_text(finding["fix"].replace("`", ""))

    expect(page.locator("#hours li", has_text="eli")).to_contain_text("2.9 more without a reserv")

    # The job has had its GPUs for the last 19 hours.
    bar, track = (page.locator(each).first for each in (".bar:last-child", ".track"))
    for period, hours in (("day", 24), ("week", 168)):
        button = page.locator("#timeline").get_by_role("button", name=period)
        button.click()
        expect(button).to_have_attribute("aria-pressed", "true")
        expect(bar).to_have_attribute("title", re.compile(r"ada · pretrain\.1: .* to now"))
        share = bar.bounding_box()["width"] / track.bounding_box()["width"]
        assert share == pytest.approx(19 / hours, abs=0.01)
    expect(page.locator("#hours li").first).to_contain_text(
        re.compile(r"ada[\d,.]+ held · .* busy")
    )


def test_only_what_swarm_could_book_is_called_free(page, board):
    def drain(status):
        node = status["nodes"][3]
        node["availability"] = "drain"
        for gpu in node["gpus"]:
            gpu["bookable"] = False

    board.edit = drain
    visit(page, board)
    expect(page.locator(".tile.free")).to_have_count(5)
    expect(card(page, "gpu-4").locator(".tile", has_text="drained")).to_have_count(3)
    expect(card(page, "gpu-5").locator(".tile")).to_contain_text(["booked"] * 2 + ["unknown"] * 2)
    expect(page.locator("#summary")).to_contain_text("1 node silent: gpu-5")
    expect(page.locator("#hours")).to_contain_text("Not counted: gpu-5")
    expect(page.locator("#timeline")).to_contain_text("gpu-5Not known.")


def test_old_data_is_said_to_be_old_and_shows_nothing_as_free(page, board):
    def fail():
        raise NoAnswerError("The swarm has no leader.", "Start a manager.")

    def expect_old(words):
        expect(page.get_by_role("alert")).to_contain_text(words)
        expect(page.locator(".tile.free")).to_have_count(0)
        expect(page).to_have_title("? free · GPU board")

    def expect_fresh():
        expect(page.locator(".tile.free")).to_have_count(8)
        expect(page.locator("#trouble")).to_be_empty()

    board.before_reading = fail
    page.goto(board.url)
    expect(page.get_by_role("alert")).to_contain_text("no leader. Start a manager.")
    board.before_reading = lambda: None
    refresh(page, board)
    expect_fresh()

    board.before_reading = fail
    refresh(page, board)
    expect_old(re.compile("This data is old.*no leader"))
    board.before_reading = lambda: None
    refresh(page, board)
    expect_fresh()

    may_end = threading.Event()  # a reading that hangs
    board.before_reading = may_end.wait
    board.now += 600
    refresh(page, board)
    expect_old("This data is old")
    expect(page.locator("#age")).to_contain_text("10m ago")
    may_end.set()
    expect_fresh()

    board.stop()
    refresh(page, board)
    expect_old("The board does not answer")


def test_a_refresh_keeps_the_place_of_a_reader_with_a_keyboard(page, board):
    visit(page, board)
    page.keyboard.press("/")
    page.keyboard.type("gpu-")
    for _ in range(4):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    opened = card(page, "gpu-4")
    expect(opened.locator("tbody tr")).to_have_count(4)
    opened.evaluate("(card) => card.scrollIntoView()")
    top = opened.bounding_box()["y"]

    board.team = Team({"gpu-0": Node("NVIDIA L40S", 4, [])} | NODES)  # it comes above the rest
    refresh(page, board)
    expect(card(page, "gpu-0")).to_be_attached()
    expect(opened.locator("summary")).to_be_focused()
    expect(opened.locator("table")).to_be_visible()
    expect(page.get_by_role("searchbox")).to_have_value("gpu-")
    assert opened.bounding_box()["y"] == pytest.approx(top, abs=2)


def test_hostile_names_stay_text_and_in_their_place(page, board):
    def also_in_messages(status):
        status["notes"].append(MARKUP)
        status["findings"][0] |= {"message": REVERSED, "fix": f"`{MARKUP}`"}

    works = [
        Work(MARKUP, REVERSED, [0], 20, 90, limit=30),
        Work("W" * 3000, "__proto__", [1], 20, 90, limit=30),
    ]
    board.team = Team({MARKUP: Node(MARKUP, 4, works, faulty=3), "gpu-1": Node("", 1, [])})
    board.edit = also_in_messages
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, board)
    page.locator(".node summary").first.click()
    expect(page.locator(".node td").first).to_be_visible()
    for section in ("gpus", "queue", "findings", "timeline"):
        expect(page.locator(f"#{section}")).to_contain_text(MARKUP)
        expect(page.locator(f"#{section}")).to_contain_text(SPELT_OUT)
    expect(page.locator("#hours li")).to_contain_text(["__proto__"])
    assert page.locator("main img, main script").count() == 0
    assert not set("\u202e\x1b\u200b") & set(page.content())
    assert is_no_wider_than_the_screen(page)


def test_it_is_legible_on_a_phone_in_light_and_dark(page, board):
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, board)
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
        assert is_no_wider_than_the_screen(page)
    assert len(backgrounds) == 2


def test_500_nodes_are_all_drawn_and_the_filter_finds_one(page, board):
    board.team = Team(
        {
            f"gpu-{n}": Node("NVIDIA H100", 8, [Work(f"train-{n}", f"user{n}x", range(7), 200, 90)])
            for n in range(1, 501)
        }
    )
    visit(page, board)
    expect(page.locator(".node .square")).to_have_count(4000)
    expect(page.locator(".node .square", has_text="+")).to_have_count(500)
    expect(page.locator(".node b").nth(9)).to_have_text("gpu-10")
    page.get_by_role("searchbox").fill("USER437x")
    expect(page.locator(".tile")).to_have_count(8)
    expect(page.locator("#timeline .bar", has_text="train-437")).to_have_count(7)
    assert board.reads["history"] == 1


def test_a_hidden_page_asks_for_nothing(page, board):
    visit(page, board)
    count_requests = """() => {
      Object.defineProperty(document, "hidden", {value: true, configurable: true});
      const fetch = window.fetch;
      window.requests = 0;
      window.fetch = (...given) => (window.requests++, fetch(...given));
    }"""
    page.evaluate(count_requests)
    page.clock.run_for(30_000)
    assert page.evaluate("requests") == 0
    page.evaluate("delete document.hidden")
    wait_for(lambda: page.evaluate("requests"), "the page to ask again")
