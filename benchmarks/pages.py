"""One page of tables for each processor, and the manual's summary of them all."""

import re
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from benchmarks.harness import markdown
from vicinal.runtime.target import INSTRUCTIONS

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parent.parent / "docs"
HEADLINES = [  # the title of a table, the job in a user's words, its peers, and whether the chart shows it
    ("Batch queries, k ≤ rows/500", "Brute force, in batches", "faiss, intelex, scikit-learn", True),
    ("One query at a time", "Brute force, one query a call", "faiss", True),
    ("Build plus 2,000 queries", "Brute force, with the build", "faiss, intelex, scikit-learn", False),
    ("cosine", "Cosine", "faiss", False),
    ("Inner product", "Inner product", "faiss", True),
    ("Packed bits", "Hamming and Jaccard on bits", "faiss, usearch, FPSim2", False),
    ("Add a row and query, 20 times", "Adding and querying in turn", "faiss", False),
    ("Filtered queries, 200,000 × 128", "Filtered queries", "faiss", False),
    ("kd-tree: batch queries", "kd-tree, in batches", "pykdtree, napf, SciPy, scikit-learn", True),
    ("Radius search", "Radius search", "napf, SciPy, scikit-learn, faiss", True),
    ("Pairs and counts, as arrays", "Pairs and pair counts", "SciPy", True),
    ("Fit plus predict, against scikit-learn", "Classifier, fit and predict", "scikit-learn", True),
    ("DBSCAN, against scikit-learn and intelex", "DBSCAN", "scikit-learn, intelex", True),
    ("Against SciPy and mlpack", "Kernel density", "SciPy, mlpack", True),
    ("Imputing, against scikit-learn", "Imputing", "scikit-learn", True),
    ("Choosing k from 1 to 50, against a five-fold `GridSearchCV`", "Choosing k", "`GridSearchCV`", False),
    ("Odd cases, with the build", "Odd shapes and types, with the build", "all of these", False),
]


def write_section(suite, text, order):
    processor = f"{get_host_cpu_name()}, {INSTRUCTIONS}"
    page = RESULTS / (re.sub(r"\W+", "-", processor.lower()) + ".md")
    held = page.read_text("utf-8") if page.exists() else ""
    sections = dict(re.findall(r"(?ms)^## (\w+)\n\n(.*?)\n*(?=^## |\Z)", held)) | {suite: text}
    head = f"# {processor}\n\nWritten by `make bench`. The method is in [Performance](../../docs/performance.md)."
    body = [f"## {name}\n\n{sections[name]}" for name in order if name in sections]
    page.write_text("\n\n".join([head, *body]) + "\n", "utf-8")


def _leads():
    """For each processor's page: its name, and the mean and least lead of each of its tables."""
    for page in sorted(RESULTS.glob("*.md")):
        text = page.read_text("utf-8")
        found = re.findall(r"(?m)^### (.*)\n\nLead: \*\*geometric mean ([\d.]+)×, least ([\d.]+)×", text)
        versions = sorted(set(re.findall(r"(?m)^Vicinal ([\d.]+),", text)))
        name = f"{text.splitlines()[0].removeprefix('# ')}: Vicinal {' and '.join(versions)}"
        yield page, name, {title: (float(mean), float(least)) for title, mean, least in found}


def _chart(pages):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    shown = [(title, job) for title, job, _, is_shown in HEADLINES if is_shown]
    figure = Figure(figsize=(8, 0.5 * len(shown) + 1), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(pages)
    for number, (_, name, leads) in enumerate(pages):
        bars = [(place, leads[title][0]) for place, (title, _) in enumerate(shown) if title in leads]
        places = [place - 0.4 + height * (number + 0.5) for place, _ in bars]
        drawn = axes.barh(places, [lead - 1 for _, lead in bars], height, left=1, label=name)
        axes.bar_label(drawn, [f"{lead:g}×" for _, lead in bars], padding=3, fontsize=8)
    axes.set_yticks(range(len(shown)), [label for _, label in shown])
    axes.set(xscale="log", xlabel="times as fast as the fastest peer, geometric mean", xmargin=0.1, xlim=1)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "vicinal"}):
        figure.savefig(DOCS / "lead.svg", metadata={"Date": None, "Creator": None})


def write_summary():
    pages = list(_leads())
    header = ["job", "fastest of", *(f"[{name}](../benchmarks/results/{page.name})" for page, name, _ in pages)]
    rows = [
        [job, peers, *("{:g}× ({:g}×)".format(*leads[title]) if title in leads else "" for _, _, leads in pages)]
        for title, job, peers, _ in HEADLINES
    ]
    manual = DOCS / "performance.md"
    before, _, after = manual.read_text("utf-8").split("<!-- leads -->")
    manual.write_text(f"{before}<!-- leads -->\n{markdown(header, rows)}\n<!-- leads -->{after}", "utf-8")
    _chart(pages)
