"""What `--code` adds: each loop's listings under headings that are comments of the target's language."""

from __future__ import annotations

from collections.abc import Iterator

from spar.explaining.listings import NoCode, listing
from spar.explaining.records import Reason
from spar.explaining.report import FileReport

COMMENTS = {"cuda": "//", "opencl": "//", "llvm": ";"}


def code_lines(reports: list[FileReport], target: str) -> Iterator[str]:
    if not any(report.launched for report in reports):
        yield from (
            "",
            f"{COMMENTS[target]} no {target} code: no loop has run, and its values decide its code",
        )
    for report in reports:
        yield from _of_file(report, target)


def _of_file(report: FileReport, target: str) -> Iterator[str]:
    for place, record in report.launched:
        heading, texts, excuse = f"{COMMENTS[target]} {place}:", dict[str, None](), ""
        for recipe in record.recipes.values() if record.recipes else (record.sketch,):
            try:
                texts[listing(recipe, target)] = None
            except NoCode as reason:
                excuse = report.words(Reason(str(reason)))
        if not texts:
            yield from ("", f"{heading} no {target} code: {excuse}")
        for n, text in enumerate(texts, 1):
            version = f", version {n} of {len(texts)}" * (len(texts) > 1)
            unused = ", had it been compiled" * (not record.recipes)
            yield from ("", f"{heading} {target} code{version}{unused}", *text.splitlines())
        if record.has_more_programs:
            yield from ("", f"{heading} its later versions are left out")
