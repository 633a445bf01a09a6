"""The HTML report, in a real browser."""

import shutil

from playwright.sync_api import sync_playwright

from seqconform.conformance.report.pages import render_html
from seqconform.conformance.report.wording import printable
from tests.report.samples import MARKUP, report
from tests.user import OUTPUT, STATE, only, scan_adapter


def new_page(playwright):
    browser_path = shutil.which("chromium") or shutil.which("google-chrome")
    assert browser_path, "this test needs chromium or google-chrome on the PATH"
    return playwright.chromium.launch(executable_path=browser_path).new_page()


def test_the_page_stands_alone_and_shows_a_failure(tmp_path):
    reports = {"old": report({OUTPUT: "pass", STATE: "pass"})}
    reports[MARKUP] = report({OUTPUT: "fail", STATE: "pass"}, MARKUP)
    file = tmp_path / "report.html"
    file.write_text(render_html(reports), "utf-8")

    with sync_playwright() as playwright:
        page = new_page(playwright)
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(file.as_uri())
        assert (requests, complaints) == ([file.as_uri()], [])
        assert page.locator("script").count() == 0
        assert printable(MARKUP) in page.locator("h1").text_content()
        assert page.locator("#verdicts td span").all_inner_texts() == [
            *2 * ["conforms with limits"],
            *2 * ["fails"],
        ]
        assert "seed 7, standard profile, float32 on cpu" in page.locator("dl").first.inner_text()

        row = page.locator("#matrix tr", has=page.get_by_text(OUTPUT, exact=True))
        assert "1% of the limit" in row.inner_text()
        row.get_by_role("link", name="FAIL").click()
        failure = page.locator("article:target")
        assert "expected 1, got 2" in failure.inner_text()
        limit = float(failure.locator("line.limit").get_attribute("y1"))
        heights = [float(dot.get_attribute("cy")) for dot in failure.locator("circle").all()]
        assert [height < limit for height in heights] == [False, False, True, True]

        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_case_of_two_tokens_has_a_plot_of_its_values(user):
    ran = user.grade(scan_adapter("out[:, :, 1:] += 1"), *only(OUTPUT))
    with sync_playwright() as playwright:
        page = new_page(playwright)
        page.goto((ran.out / "report.html").as_uri())
        plot = page.locator("svg.values")
        assert {"T=0", "T=1"} <= set(plot.locator("text").all_text_contents())
        for kind, apart in (("g.wrong", True), ("g:not(.wrong)", False)):
            ring, dot = (
                each.get_attribute("cy")
                for each in plot.locator(kind).first.locator("circle").all()
            )
            assert (ring != dot) == apart
        assert page.locator("#matrix code").all_inner_texts() == [OUTPUT]
