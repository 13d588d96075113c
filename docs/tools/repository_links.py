"""A MkDocs hook that lets a page link to a file of the repository outside docs/, such as a plot or a config.

Such a link works as it stands when the page is read as a plain file. For the site, the hook copies the file to
repository/PATH and redirects the link there. A copied page has its own links redirected too. A link to a missing file
is left alone, so that the build reports it.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

DOCS = Path(__file__).resolve().parents[1]
RELATIVE_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    def redirected(link: str, source: Path, page: File) -> str:
        target = Path(os.path.normpath(source.parent / link))
        if not target.is_file():
            return link
        in_docs = target.is_relative_to(DOCS)
        name = str(target.relative_to(DOCS)) if in_docs else f"repository/{target.relative_to(DOCS.parent)}"
        if not in_docs and files.get_file_from_path(name) is None:
            files.append(copy := File.generated(config, name, abs_src_path=str(target)))
            if copy.is_documentation_page():
                redirect_links(copy, target)
        return os.path.relpath(DOCS / name, (DOCS / page.src_uri).parent)

    def redirect_links(page: File, source: Path) -> None:
        page.content_string = RELATIVE_LINK.sub(lambda link: redirected(link[0], source, page), page.content_string)

    for page in list(files.documentation_pages()):
        redirect_links(page, DOCS / page.src_uri)
    return files
