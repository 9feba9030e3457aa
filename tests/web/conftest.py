import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require_program
from tests.web import fixture_data
from tests.web.client import build_converged_pipeline, serve_pipeline

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def blend_pipeline(sample):
    """The synthetic sample plus `fixture_data`, under the default method. Do not modify it."""
    # `fixture_data` differs from the blend's training sample, so tests do not rely on its scores.
    return build_converged_pipeline(
        sample.videos, fixture_data.VIDEOS, sample.clicks, fixture_data.CLICKS, min_score=0.02
    )


@pytest.fixture(scope="module")
def api(blend_pipeline):
    with serve_pipeline(blend_pipeline) as client:
        yield client


@pytest.fixture
def small_pipeline():
    """A pipeline with only `fixture_data`, which a test may modify."""
    return build_converged_pipeline(fixture_data.VIDEOS, fixture_data.CLICKS, method="coclick+wn")


@pytest.fixture(scope="module")
def browser():
    chromium = require_program("chromium", debian="chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Opens the page. Fails on script errors, CSP violations and requests to other servers."""
    errors, pages = [], []

    def open_route(api, route="", **options):
        def record_console_error(message):
            if message.type == "error" and "Failed to load resource" not in message.text:
                errors.append(message.text)

        pages.append(page := browser.new_page(**options))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", record_console_error)
        page.on(
            "request", lambda request: request.url.startswith(api.url) or errors.append(request.url)
        )
        page.goto(api.url + route)
        return page

    yield open_route
    for page in pages:
        page.close()
    assert errors == []
