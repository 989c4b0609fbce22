import json
import re
from pathlib import Path

import pytest

from tests.pictures.helpers import EXAMPLES, NAMES, STATES, odd_network


@pytest.fixture
def page(bpdsl, browser):
    """Write a report, open it, and give a function that finds its elements."""

    def open_report(line):
        bpdsl(f"{line} -o report.html")
        browser.get(Path("report.html").resolve().as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    yield open_report
    assert not browser.get_log("browser")
    assert not browser.execute_script("return performance.getEntriesByType('resource')")


def content(elements):
    return [each.get_attribute("textContent") for each in elements]


def press(find, key):
    from selenium.webdriver import Keys

    find("body")[0].send_keys(*(getattr(Keys, each) for each in key.split()))


def test_the_sections(page):
    find = page("run lawn.fg -e wet=true -q rain -q 'P(rain, wet)'")
    assert content(find("h2")) == ["Marginals", "Joints", "Evidence", "Model", "Diagnostics"]
    assert "0.6923" in content(find("#marginals text"))
    assert content(find("#evidence td")) == ["wet", "true"]
    assert "= true" in content(find("#model text"))
    assert not find(".doubt")


def test_stepping_through_a_tree(page, bpdsl):
    line = f"run '{EXAMPLES / 'tree.fg'}' --trace --root x4"
    trace = json.loads(bpdsl(f"{line} --format json").stdout)["trace"]
    find = page(line)
    for message in trace[:7]:
        ends = message["source"], message["target"]
        assert content(find("#route bdi")) == [*ends]
        assert set(content(find("rect.now + text"))) == {*ends} and len(find("path.now")) == 1
        shown = content(find("#states td:nth-child(3)"))
        assert list(map(float, shown)) == pytest.approx(message["probs"], abs=1e-4)
        find("#next")[0].click()
    for key, number in ("LEFT", 7), ("END", len(trace)), ("RIGHT", len(trace)), ("HOME", 1), ("RIGHT", 2):
        press(find, key)
        assert content(find("#count")) == [f"Message {number} of {len(trace)}"]
    find("#play")[0].click()
    assert content(find("#play")) == ["Pause"]


def test_a_loopy_run_is_marked_and_steps_by_iteration(page):
    find = page("run ring.fg --method bp --trace --history")
    assert content(find(".doubt"))[0].startswith("Approximate answer")
    assert "largest residual" in content(find("#diagnostics text"))
    find("#round")[0].click()
    press(find, "SHIFT RIGHT")
    assert content(find("#count"))[0].endswith("iteration 2")


def test_names_stay_text_and_fit_their_nodes(page, browser):
    find = page(f"run {odd_network()} --trace")
    assert {*NAMES, *STATES} <= set(content(find("#marginals text")))
    assert set(NAMES) <= set(content(find("#model text")))
    assert content(find("#states td:first-child")) == STATES
    assert not find("img, b") and browser.execute_script("return window.ran") is None
    spare = """return [...document.querySelectorAll('rect[data-key] + text')].map(
        text => text.previousElementSibling.getBBox().width - text.getBBox().width)"""
    assert min(browser.execute_script(spare)) > 0


def test_the_filter(page):
    Path("many.fg").write_text(f"var {', '.join(f'v{i}' for i in range(14))} : bool")
    find = page("run many.fg")
    find("#filter")[0].send_keys("V13")
    assert [each.get_attribute("data-name") for each in find("[data-name]:not([hidden])")] == ["v13"]


def test_factors_of_one_name_are_told_apart(bpdsl):
    Path("twice.fg").write_text("var a : bool\nfactor f(a) = [1, 2]\nfactor f(a) = [1, 3]")
    bpdsl("run twice.fg --trace -o r.html")
    trace = json.loads(re.search(r'id="trace">(.*?)</script>', Path("r.html").read_text("utf-8"))[1])
    sent = {each["keys"][0]: (each["names"][0], each["rows"][1][1]) for each in trace[:2]}
    assert sent == {"f0": ("f", "0.6667"), "f1": ("f (2)", "0.7500")}


def test_a_huge_model_gives_a_bounded_report(bpdsl):
    names = [f"v{i}" for i in range(3000)]
    observations = "".join(f"\nobserve {name}" for name in names[:1000])
    Path("huge.fg").write_text(f"var {', '.join(names)} : bool{observations}")
    bpdsl("run huge.fg -o r.html")
    report = Path("r.html").read_text("utf-8")
    assert len(report) < 1_500_000
    assert len(re.findall('class="cut">Only', report)) == 3  # marginals, evidence and model


def test_solutions_and_real_evidence(bpdsl):
    bpdsl("map lawn.fg --top 2 -o r.html")
    assert "<tr><td>rain</td><td>false</td><td>true</td></tr>" in Path("r.html").read_text("utf-8")
    Path("real.fg").write_text("var a, b : real\na ~ normal(3, 2)\nb ~ normal(a, 1)")
    for command in "run", "map":
        bpdsl(f"{command} real.fg -e b=1.25 -q a -o r.html")
        assert "<tr><td>b</td><td>1.25</td></tr>" in Path("r.html").read_text("utf-8")


def test_on_a_phone_no_chart_is_cut_off_and_the_message_is_by_the_buttons(page, browser):
    size = {"width": 400, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    try:
        find = page(f"run {odd_network()} --trace")
        assert max(each.rect["x"] + each.rect["width"] for each in find(".cards svg")) <= 400
        assert find("#message")[0].rect["y"] < find(".stage .figure")[0].rect["y"]
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_head_of_a_report_has_the_samplers_error(page):
    find = page("run lawn.fg -e wet=true --method importance --proposal likelihood --samples 2000")
    assert "standard errors of up to 0.0" in content(find("header .cut"))[0]
