"""Checks that what the manual refers to exists."""

import re
from functools import cache
from pathlib import Path

import pytest
import typer

from movseg.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("movseg/*/*.md")])
MANUAL_PAGES = [page for page in PAGES if page.name != "CHANGELOG.md"]
CODE_BLOCK_PATTERN = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
BUILT_IN_OPTIONS = {"--version", "--install-completion", "--show-completion"}


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8"))


def list_anchors(page):
    """Return the anchors that GitHub derives from the page's headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def is_link_valid(page, link):
    file_name, _, anchor = link.partition("#")
    target = page.parent / file_name if file_name else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@cache
def get_root_command():
    return typer.main.get_command(app)


def list_unknown_words(command_line):
    """Return the subcommands and options of a `movseg` command line that do not exist."""
    command = get_root_command()
    unknown_words = []
    for word in command_line.split():
        if word.startswith("-") and word != "-":
            known_options = {"--help", *(name for parameter in command.params for name in parameter.opts)}
            if word.partition("=")[0] not in known_options:
                unknown_words.append(word)
        elif word in getattr(command, "commands", ()):
            command = command.commands[word]
        elif hasattr(command, "commands"):
            return [*unknown_words, word]
    return unknown_words


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_links_and_anchors_exist(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", read_prose(page))
    assert [link for link in links if not is_link_valid(page, link)] == []


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=get_page_id)
def test_source_paths_exist(page):
    paths = re.findall(r"`((?:movseg|tests|docs)/[a-z0-9_./-]*)`", page.read_text("utf-8"))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_example_commands_use_existing_subcommands_and_options():
    text = "\n".join(page.read_text("utf-8") for page in MANUAL_PAGES).replace("\\\n", " ")
    command_lines = re.findall(
        r"(?:^|\| )movseg ([^#|\n]+)", "\n".join(CODE_BLOCK_PATTERN.findall(text)), re.M
    )
    command_lines += re.findall(r"`movseg ([^`|]+)`", CODE_BLOCK_PATTERN.sub("", text))
    assert len(command_lines) > len(MANUAL_PAGES)
    assert {line: words for line in command_lines if (words := list_unknown_words(line))} == {}


def test_every_option_is_documented():
    def list_options(command):
        options = {name for parameter in command.params for name in parameter.opts if name.startswith("--")}
        return options.union(*map(list_options, getattr(command, "commands", {}).values()))

    text = "\n".join(page.read_text("utf-8") for page in MANUAL_PAGES)
    assert list_options(get_root_command()) - set(re.findall(r"--[\w-]+", text)) <= BUILT_IN_OPTIONS
