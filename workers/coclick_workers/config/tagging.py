"""Construction of the catalogue and the tagger's options from the settings."""

from dataclasses import dataclass, field

from coclick.catalogue.concepts import Concept
from coclick.catalogue.texts import VideoTexts
from coclick.catalogue.videos import Catalogue
from coclick.catalogue.vocabulary import Vocabulary
from coclick.errors import CoclickError
from coclick.events.text import Analyzer
from coclick.tagging.methods import METHODS
from coclick.tagging.tagger import TaggerOptions
from coclick_workers.config.concepts import read_concepts
from coclick_workers.config.encoders import load_encoder
from coclick_workers.config.settings import Settings


@dataclass(frozen=True)
class RecordedSettings(Settings):
    """A deployment's settings with its concepts, whose file may be on another host."""

    recorded_concepts: tuple[Concept, ...] = field(default=(), repr=False)


def create_video_texts(settings: Settings) -> VideoTexts:
    """Return an empty `VideoTexts`. The encoder is loaded only if the method uses it."""
    encoder = settings.encoder if METHODS[settings.method].uses_blend else "none"
    return VideoTexts(Analyzer(settings.language), load_encoder(encoder))


def create_catalogue(settings: Settings) -> Catalogue:
    """Return an empty `Catalogue` with the configured concepts and aliases."""
    texts, concepts = create_video_texts(settings), load_concepts(settings)
    vocabulary = Vocabulary(
        texts.analyzer, texts.embeddings.encoder, concepts, _parse_aliases(settings)
    )
    return Catalogue(texts, vocabulary, settings.as_printed)


def build_tagger_options(settings: Settings) -> TaggerOptions:
    return TaggerOptions(
        method=settings.method,
        top=settings.top,
        min_score=settings.min_score,
        only_concepts=settings.only_concepts,
        new_tags=settings.new_tags,
        damping=settings.damping,
    )


def load_concepts(settings: Settings) -> list[Concept]:
    if isinstance(settings, RecordedSettings) and settings.recorded_concepts:
        return list(settings.recorded_concepts)
    if settings.concepts:
        return read_concepts(settings.concepts, settings.encoding)
    if settings.only_concepts:
        raise CoclickError("--only-concepts needs a list: give --concepts FILE")
    return []


def _parse_aliases(settings: Settings) -> dict[str, str]:
    aliases = {}
    for alias in settings.alias:
        variant, _, tag = (part.strip() for part in alias.partition("="))
        if not (variant and tag):
            raise CoclickError(f"cannot read the alias {alias!r}: write VARIANT=TAG")
        aliases[variant] = tag
    return aliases
