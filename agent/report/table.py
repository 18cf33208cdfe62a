"""An assessment as the `status` screen, with no figures for its GPUs."""

from typing import TextIO

from agent.model.judged import Assessment
from agent.report.documents import status_document
from agent.report.status_screen import draw_status


def print_status(assessment: Assessment, stream: TextIO | None = None) -> None:
    draw_status(status_document(assessment), stream)
