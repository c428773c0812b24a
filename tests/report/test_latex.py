"""Every snippet in figures/ compiles in a two-column article, and fits its page."""

import re
import shutil
import subprocess

import pytest

from report.store import ROOT


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_snippets_fit_a_two_column_article(tmp_path):
    snippets = [rf"\input{{figures/{path.name}}}\clearpage" for path in sorted((ROOT / "figures").glob("*.tex"))]
    assert snippets
    lines = [
        r"\documentclass[twocolumn]{article}\usepackage{graphicx,booktabs}",
        r"\usepackage[textwidth=6.75in,textheight=9in]{geometry}",
        *(r"\begin{document}", *snippets, r"\end{document}"),
    ]
    (tmp_path / "paper.tex").write_text("\n".join(lines))
    command = ["pdflatex", "-interaction=nonstopmode", f"-output-directory={tmp_path}", tmp_path / "paper.tex"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    assert re.findall(r"^(?:!|Overfull|.*Float too large).*", done.stdout, re.MULTILINE) == []
    assert done.returncode == 0
