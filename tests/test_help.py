import re

from click.testing import CliRunner

from coclick_workers.cli import coclick


def test_help_lists_every_command_once_with_the_file_commands_first():
    help_text = CliRunner().invoke(coclick, ["--help"]).output
    command_sections = help_text.partition("Work with files:\n")[2]
    names = re.findall(r"(?m)^  ([a-z-]+)  ", command_sections)
    assert names[:3] == ["demo", "tag", "evaluate"]
    assert sorted(names) == sorted(coclick.commands)
