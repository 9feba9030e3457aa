"""The manual's example of a signal runs unmodified."""

import re

from coclick.signals.protocol import Note
from coclick.signals.registry import SIGNALS
from coclick.tagging import candidates
from coclick.tagging.explanation import explain_video
from tests.support.data import ROOT
from tests.support.taggers import build_trained_tagger, find_slots


def test_a_registered_signal_is_fitted_and_explained(sample, monkeypatch):
    [code] = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text())
    exec(code, example := {})
    monkeypatch.setattr(candidates, "SIGNALS", [*SIGNALS, example["TitleEnding"]])
    tagger = build_trained_tagger(sample.videos, sample.clicks)
    assert "ending.ends" in tagger.model.blend.names

    video = next(v for v in sample.videos if v.title.endswith(sample.truth[v.video][0]))
    evidence = explain_video(tagger, find_slots(tagger.catalogue, [video.video])[0]).tags
    note = Note("ending", "the title ends with it")
    noted_tags = [item.tag for item in evidence if note in item.notes]
    assert noted_tags == sample.truth[video.video][:1]
