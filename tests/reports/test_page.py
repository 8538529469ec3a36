import numpy as np
import pytest

from streammetrics import Accumulator, ScoreAccumulator, TimeWindow

LABELS = ["<script>alert(1)</script>", "$x_1$", '"><img src=x>', "{{ 7*7 }}  &amp;"]


def busy_report():
    random = np.random.default_rng(0)
    true = random.integers(0, 4, 400)
    scores = random.normal(size=(400, 4)) + np.eye(4)[true] * [0.5, 3, 2, 1]
    names = np.array(LABELS)
    days = TimeWindow(ScoreAccumulator(LABELS, logits=True), None, "1d")
    days.update(names[true], scores, group=names[true[::-1]], time=np.arange(400) * 3600)
    return days.report(confidence=0.95)


def test_labels_are_escaped_in_a_page_and_in_a_notebook():
    for html in (busy_report().to_html(), Accumulator().update(LABELS, LABELS)._repr_html_()):
        assert "&lt;script&gt;alert(1)" in html
        assert "<script>alert" not in html
        assert "<img" not in html


def test_many_classes_show_the_worst_and_say_so():
    true = np.arange(5000)
    html = (
        Accumulator()
        .update(true, np.where(true == 4321, 17, true))
        .report(zero_division=0)
        .to_html()
    )
    assert "The 2,000 classes with the lowest F1, of 5,000." in html
    assert 'title="100.0% of 4321"' in html


@pytest.mark.full
@pytest.mark.parametrize("width", [375, 1280])
def test_the_page_works_offline_in_chromium(needs, tmp_path, width):
    needs(module="playwright")
    from playwright.sync_api import sync_playwright

    (path := tmp_path / "report.html").write_text(busy_report().to_html(), "utf-8")
    requests, complaints = [], []
    with sync_playwright() as playwright:
        no_network = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(
            executable_path=needs(program="chromium"), args=no_network
        )
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: complaints.append(what))
        page.goto(path.as_uri())

        def classes():
            return page.locator("#classes td:first-child").all_inner_texts()

        assert classes() == LABELS
        page.locator("#classes button", has_text="F1").click()
        assert classes() == [LABELS[i] for i in (0, 3, 2, 1)]
        page.locator("#classes button", has_text="F1").click()
        assert classes() == [LABELS[i] for i in (1, 2, 3, 0)]
        assert page.locator(".chart").count() == 4
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        browser.close()
    assert (requests, complaints) == ([path.as_uri()], [])
