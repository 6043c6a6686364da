"""The charts' script, in the real browser, from disk."""

import itertools
import random

import pytest
from support.browser import visit
from support.topics import write_page

from kernelwatch.site.blocks import (
    Axis,
    Bar,
    BarChart,
    ChartMark,
    Dot,
    HistoryChart,
    Line,
    Page,
    Section,
    Tone,
)

TICKS = [f"2.{minor}.0" for minor in range(6)]
TIME = Axis("time", "seconds")
MARKUP = "<img src=x onerror=\"document.title='ran'\"></script>"
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True}
BOXES = "all => all.map(one => one.getBoundingClientRect().toJSON())"


def write(folder, *charts):
    """The address of a page that has these."""
    page = Page("Charts", "", [Section("all", "", "Charts", "", charts)])
    return write_page(folder, "charts", "page.html", page=page)


def line(name, values, style=0):
    dots = [
        Dot(x, None, value) if isinstance(value, str) else Dot(x, value, link=f"#{name}{x}")
        for x, value in enumerate(values)
    ]
    return Line(name, dots, style)


def history(*lines, **more):
    return HistoryChart("A history", TICKS, TIME, list(lines), **more)


def centres(dots):
    return [(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) for box in dots]


def overlap(one, other):
    across = min(one["right"], other["right"]) - max(one["left"], other["left"])
    down = min(one["bottom"], other["bottom"]) - max(one["top"], other["top"])
    return across > 1 and down > 1


def test_dots_are_at_their_true_positions_even_where_lines_coincide(tmp_path, browser):
    values = [1.0, 2.0, 4.0, 3.0, 1.0, 1.0]
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto(write(tmp_path, history(line("a", values), line("b", values, 1))))
        first, second = (
            centres(series.locator(".dot").evaluate_all(BOXES))
            for series in page.locator(".series").all()
        )
        assert page.locator(".line-name").all_text_contents() in (["a ", "b "], ["b ", "a "])
    assert first == second
    (left, base), (next_x, next_y) = first[:2]
    for at, (x, y) in enumerate(first):
        assert x == pytest.approx(left + at * (next_x - left), abs=0.5)
        assert y == pytest.approx(base + (values[at] - 1) * (next_y - base), abs=0.5)


@pytest.mark.parametrize("width", [360, 1280])
def test_no_two_labels_overlap_and_none_leaves_its_chart(tmp_path, browser, width):
    draw, charts = random.Random(width), []
    for _ in range(25):
        lines = []
        for style in range(draw.randint(1, 6)):
            name = " ".join(draw.choices(["torch.sparse.mm", "on", "PyG's", "CSR"], k=3))
            choices = [1e-3, 1e-3, 1.01e-3, 2e-3, draw.uniform(1e-3, 0.2), "out of memory"]
            lines.append(line(name, draw.choices(choices, k=len(TICKS)), style))
        marks = [ChartMark(x, "15× slower", Tone.WORSE) for x in draw.sample(range(1, 6), 2)]
        charts.append(history(*lines, marks=marks))
    with visit(browser, tmp_path.as_uri(), viewport={"width": width, "height": 700}) as page:
        page.goto(write(tmp_path, *charts))
        drawn = page.locator(".plot svg").evaluate_all(
            "all => all.map(svg => [svg, ...svg.querySelectorAll('text')]"
            ".map(one => one.getBoundingClientRect().toJSON()))"
        )
    assert len(drawn) == len(charts)
    for whole, *labels in drawn:
        assert not [pair for pair in itertools.combinations(labels, 2) if overlap(*pair)]
        assert all(whole["left"] - 1 <= box["left"] for box in labels)
        assert all(box["right"] <= whole["right"] + 1 for box in labels)


def test_failures_and_steps_are_named_and_break_the_line(tmp_path, browser):
    failing = line("a", [1.0, 15.0, "wrong result", "wrong result", 1.0, 1.0])
    failing.dots[5] = Dot(5, 1.0, low=0.9, high=1.1, apart=True)
    chart = history(failing, marks=[ChartMark(1, "15× slower", Tone.WORSE)])
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto(write(tmp_path, chart))
        assert page.locator(".gap-mark").count() == 2
        assert page.locator(".gap-name").all_text_contents() == ["wrong result"]
        assert page.locator(".step-name").all_text_contents() == ["15× slower"]
        assert page.locator(".interval").count() == 1
        assert page.locator(".stroke").first.get_attribute("d").count("M") == 3


TWO_LINES = history(line("a", [1.0] * 6), line("b", [2.0] * 5 + ["crashed"], 1), tick_prefix="v")


def test_the_mouse_shows_a_dot_and_a_click_follows_it(tmp_path, browser):
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto(write(tmp_path, TWO_LINES))
        x, y = centres(page.locator(".dot").evaluate_all(BOXES))[2]
        page.mouse.move(x + 5, y + 5)
        assert page.inner_text(".tip").split() == ["v2.2.0", "b", "2", "s", "a", "1", "s"]
        page.mouse.click(x + 5, y + 5)
        page.wait_for_url("**#a2")
        page.mouse.move(0, 0)
        assert not page.is_visible(".tip")


def test_a_finger_shows_a_dot_before_it_follows_it(tmp_path, browser):
    with visit(browser, tmp_path.as_uri(), **PHONE) as page:
        page.goto(address := write(tmp_path, TWO_LINES))
        for at, place in enumerate(centres(page.locator(".dot").evaluate_all(BOXES))[:6]):
            page.touchscreen.tap(*place)
            (tip,) = page.locator(".tip").evaluate_all(BOXES)
            assert page.inner_text(".tip strong") == f"v{TICKS[at]}" and page.url == address
            assert 0 <= tip["left"] < tip["right"] <= 360
            page.tap("h1")
            assert not page.is_visible(".tip")
        page.touchscreen.tap(*place)
        page.tap(".tip .chosen a")
        page.wait_for_url("**#a5")


def test_the_keys_reach_every_dot_and_failure(tmp_path, browser):
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto(write(tmp_path, TWO_LINES))
        page.focus(".plot svg")
        assert page.inner_text(".tip .chosen").split() == ["b", "crashed"]
        for key in ("Home", "ArrowRight", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        page.wait_for_url("**#a1")
        page.focus(".plot svg")
        page.keyboard.press("Escape")
        assert not page.is_visible(".tip")


def test_a_small_chart_gives_its_ends_and_takes_no_focus(tmp_path, browser):
    chart = history(line("a", [1e-3] * 3 + [15e-3] * 3), marks=[ChartMark(3, "15×")], small=True)
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto(write(tmp_path, chart))
        words = set(page.locator(".plot text").all_text_contents())
        assert words == {"1 ms", "15 ms", "15×", TICKS[0], TICKS[-1]}
        assert not page.locator("figure :is([tabindex], a, figcaption)").count()


@pytest.mark.parametrize(
    "values", [[0.0] * 6, ["crashed"] * 6, [-1.0, 2.0], [1e-9, 1e3], [1.0], []]
)
def test_odd_values_are_drawn_without_an_error(tmp_path, browser, values):
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto(
            write(tmp_path, history(line("a", values)), history(line("a", values), small=True))
        )
        assert page.locator(".dot, .gap-mark").count() == 2 * len(values)
        assert "NaN" not in page.inner_html("main")


def test_a_chart_is_drawn_again_when_the_window_narrows(tmp_path, browser):
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto(write(tmp_path, TWO_LINES))
        page.set_viewport_size({"width": 360, "height": 700})
        page.wait_for_function("document.querySelector('.plot svg').getAttribute('width') < 360")


def test_bars_are_sorted_and_to_scale_without_a_script(tmp_path, browser):
    bars = [
        Bar("c", None, "out of memory"),
        Bar("b", 4e6, warning="wrong"),
        Bar("a", 1e6, best=True),
    ]
    with visit(browser, tmp_path.as_uri(), java_script_enabled=False) as page:
        page.goto(write(tmp_path, BarChart("Memory", "bytes", bars)))
        rows = [" ".join(text.split()) for text in page.locator(".bars li").all_inner_texts()]
        assert rows == ["a 1 MB", "b* 4 MB", "c out of memory"]
        assert page.inner_text(".footnotes") == "* wrong"
        short, long = (bar.bounding_box()["width"] for bar in page.locator(".bars i").all())
    assert long == pytest.approx(4 * short, rel=0.01)


def test_a_loss_points_away_from_the_gains(tmp_path, browser):
    chart = BarChart("Gains", "", [Bar("loss", -2), Bar("gain", 6)], higher_is_better=True)
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto(write(tmp_path, chart))
        gain, loss = page.locator(".bars i").evaluate_all(BOXES)
    assert loss["right"] == pytest.approx(gain["left"], abs=0.5)
    assert gain["width"] == pytest.approx(3 * loss["width"], rel=0.01)


def test_users_text_stays_text(tmp_path, browser):
    lines = [Line(MARKUP, [Dot(0, 1.0, MARKUP), Dot(1, None, MARKUP)]), line("b", [2.0])]
    chart = HistoryChart(MARKUP, [MARKUP, "b"], Axis(MARKUP), lines, [ChartMark(1, MARKUP)])
    bars = BarChart(MARKUP, "", [Bar(MARKUP, 1, MARKUP, warning=MARKUP)], MARKUP, MARKUP)
    with visit(browser, tmp_path.as_uri()) as page:
        page.goto(write(tmp_path, chart, bars))
        page.focus(".plot svg")
        assert MARKUP in page.inner_text(".tip") and MARKUP in page.inner_text(".bar-name")
        assert not page.locator("img").count() and "ran" not in page.title()
