"""Concepts from tables with ids, and text from captions."""

import pytest

from coclick.catalogue.concepts import Concept
from coclick.errors import CoclickError
from coclick.events.transcripts import extract_keywords
from coclick_workers.config.concepts import read_concepts


def test_parent_ids_are_resolved(tmp_path):
    (path := tmp_path / "terms.csv").write_text("Unique ID,Parent,tag\n7,42,rye\n42,0,baking\n")
    assert read_concepts(path, None) == [Concept("rye", (), ("baking",)), Concept("baking")]
    path.write_text("id,parent,tag\n7,42,rye\n")
    with pytest.raises(CoclickError, match="no row has the id 42"):
        read_concepts(path, None)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_caption_markup_is_not_text(newline):
    captions = "WEBVTT\n\nSTYLE\n::cue { font-family: Georgia }\n\n00:01.000 --> 00:02.000\n"
    captions += "[Music] rye&nbsp;&amp; oats"
    assert extract_keywords(captions.replace("\n", newline)) == "rye oats"
