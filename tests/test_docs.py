import dataclasses
import re

import pytest

from coclick_workers.config.settings import Settings
from tests.support.data import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_settings_page_documents_exactly_the_declared_settings():
    documented = set(re.findall(r"`--([a-z-]+)`", (ROOT / "docs" / "settings.md").read_text()))
    declared = {setting.name.replace("_", "-") for setting in dataclasses.fields(Settings)}
    assert documented == declared | {"config"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]
