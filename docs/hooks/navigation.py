"""Makes the README the home page, orders the pages, and adapts links made for the repository."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

log = logging.getLogger("mkdocs.hooks.navigation")

DOCS = Path(__file__).resolve().parents[1]
README = DOCS.parent / "README.md"

# A page that is not named here joins the last section.
SECTIONS = {
    "Using msops": ["install", "guide", "operators", "execution", "mindspore", "performance"],
    "In other frameworks": ["torch-compile", "torch", "mindspore-bridge"],
    "Writing an operator": ["tutorial", "plugins", "cupy"],
    "Back ends": ["cpu", "cpu-pooling", "cpu-convolution", "cuda", "cuda-kernels"],
    "CUDA with no GPU": ["simulator", "simulator-language"],
    "The project": ["architecture", "development"],
}

_CODE_OR_LINK = re.compile(
    r"^```.*?^```|`[^`\n]+`|(!?)\[([^\]]*)\]\((?!\w+:)([^)#\s]+)(#[^)]*)?\)",
    re.DOTALL | re.MULTILINE,
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    files.append(File.generated(config, "index.md", abs_src_path=str(README)))
    written = sorted(path.stem for path in DOCS.glob("*.md"))
    sections = {title: [n for n in names if n in written] for title, names in SECTIONS.items()}
    listed = {name for names in sections.values() for name in names}
    sections["The project"] += [name for name in written if name not in listed]

    def under(folder: str) -> list[str]:
        return [f.src_uri for f in files.documentation_pages() if f.src_uri.startswith(folder)]

    reference: list[Any] = ["names.md", "support.md"]
    reference += [{"Operators": under("ops/")}, {"API": under("api/")}]
    config.nav = [
        {"Home": "index.md"},
        *({title: [f"{name}.md" for name in names]} for title, names in sections.items() if names),
        {"Reference": reference},
    ]
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """A link to a file that is not on the site becomes plain text, once it is known to exist."""
    if page.file.abs_src_path is None:
        return markdown
    folder = Path(page.file.abs_src_path).parent

    def adapt(match: re.Match[str]) -> str:
        image, label, link, anchor = match.groups("")
        if not link:
            return match[0]
        target = (folder / link).resolve()
        if target == README:
            return f"[{label}](index.md{anchor})"
        if DOCS in target.parents and not target.is_dir():
            return f"{image}[{label}]({os.path.relpath(target, DOCS)}{anchor})"
        if image or not target.exists():
            log.warning("%s links to %s, which the site lacks.", page.file.src_uri, link)
        return label

    return _CODE_OR_LINK.sub(adapt, markdown)


def on_page_content(html: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Lets a long path in a table break after a slash."""
    return re.sub(
        r"(?<=<td><code>)[\w./]{40,}(?=</code>)", lambda m: m[0].replace("/", "/<wbr>"), html
    )
