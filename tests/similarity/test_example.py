import doctest

from tests.support.data import ROOT


def test_library_example_in_the_docs_passes():
    result = doctest.testfile(str(ROOT / "docs/methods.md"), False, encoding="utf-8")
    assert result.attempted
    assert not result.failed
