import json
import re

import pytest
from pydantic import BaseModel

from bandstand.app.cli.run import run
from bandstand.runtime.api.updates import UPDATE_TYPES
from bandstand.runtime.config.agent_file import AgentFile
from bandstand.runtime.config.settings import ModelSettings, Settings
from bandstand.themes.loader import COLOUR_KEYS, load_theme
from support.tables import PAGES, ROOT, filled


def section(page, title):
    return re.split(r"\n#+ ", (ROOT / "docs" / page).read_text().split(f"# {title}\n")[1])[0]


def rows(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("| `")]


def names(text):
    return {name for row in rows(text) for name in re.findall(r"`([^` ]+)[^`]*`", row[0])}


def fields(model, prefix=""):
    for each in model.model_fields.values():
        if isinstance(each.annotation, type) and issubclass(each.annotation, BaseModel):
            yield from fields(each.annotation, f"{prefix}{each.alias}.")
        else:
            yield prefix + each.alias


def example(text, language):
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current_and_links_lead_somewhere(page):
    text = page.read_text()
    assert text == filled(text), "run `make docs`"
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"(?s)```.*?```", "", text)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}


def test_every_setting_is_listed_with_its_default():
    listed = {
        row[0].strip("`"): json.loads(row[1].strip("`") or "null") for row in rows(section("settings.md", "Fields"))
    }
    assert listed == Settings().model_dump(by_alias=True)
    assert names(section("settings.md", "Models")) == set(fields(ModelSettings))


def test_every_field_of_an_agent_file_is_listed():
    assert names(section("agents.md", "Agent files")) == set(fields(AgentFile))


def test_the_flags_and_events_of_run_are_the_real_ones():
    flags = {flag for each in run.params for flag in each.opts if flag.startswith("--")}
    assert names(section("run.md", "Unattended runs")) == flags
    assert names(section("run.md", "`--events`")) - {"type"} <= set(UPDATE_TYPES)


def test_the_examples_load_without_a_warning(tmp_path, write):
    for model, text in (
        (Settings, section("settings.md", "Settings")),
        (AgentFile, section("agents.md", "Agent files")),
    ):
        assert not model.model_validate_json(example(text, "json")).unknown_keys()
    own = section("themes.md", "Your own")
    assert load_theme(write(tmp_path / "x.yaml", example(own, "yaml"))).accent == "#ff9e64"
    assert names(own) == set(COLOUR_KEYS)
