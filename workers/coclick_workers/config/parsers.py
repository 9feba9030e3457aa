"""Construction of event parsers from the settings, for both files and topics."""

from coclick.errors import CoclickError
from coclick.formats.parsing.parser import InputKind, Parser
from coclick_workers.config.settings import Settings


def build_parser(settings: Settings, kind: InputKind) -> Parser:
    if not settings.schema_registry:
        return Parser(kind, settings.field, settings.where)
    try:
        from coclick.formats.readers.schema_registry import RegistryDecoder
    except ImportError:
        raise CoclickError("--schema-registry needs an extra: install coclick[registry]") from None
    return Parser(
        kind, settings.field, settings.where, RegistryDecoder(settings.schema_registry).decode
    )
