"""Every relative link in the READMEs and the manual leads to a file, and every anchor to a heading."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md")])


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The anchors that GitHub gives the page's headings. A repeated heading gets a number."""
    tokens, seen = parse(page), Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            text = "".join(child.content for child in tokens[index + 1].children)
            anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def broken_links(page):
    inline = [child for token in parse(page) for child in token.children or ()]
    links = [token.attrs.get("href") or token.attrs["src"] for token in inline if token.type in ("link_open", "image")]
    broken = []
    for link in links:
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        has_anchor = url.fragment and target.suffix == ".md"
        if not target.exists() or (has_anchor and unquote(url.fragment) not in anchors_of(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    good = "[a](#its-runjson) [b](a.md#安装) [c](#安装-1) [d](https://example.com/x) `[e](code.md)`"
    bad = "| [f](gone.md) | ![g](gone.png) | [h](a.md#comment) |\n|---|---|---|"
    page.write_text(f"# It's `run.json`\n## 安装\n## 安装\n```sh\n# comment\n```\n{good}\n\n{bad}", encoding="utf-8")
    assert broken_links(page) == ["gone.md", "gone.png", "a.md#comment"]
