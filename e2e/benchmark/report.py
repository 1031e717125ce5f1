"""The tables and the chart."""

from dataclasses import dataclass
from math import ceil
from pathlib import Path
from statistics import geometric_mean

from figures import Figures, Measure, Run
from matplotlib.figure import Figure

COLOURS = {"tenon": "#1f6fb2", "karpenter": "#d9822b"}
# Counts that may be zero, and so are summed over the workloads.
SUMMED = [Measure.SETTLING_EVICTIONS]
GROUPS = [
    [
        Measure.TO_RUN,
        Measure.FIRST_NODES,
        Measure.FIRST_BILL,
        Measure.SETTLED_BILL,
        Measure.SETTLING_EVICTIONS,
    ],
    [Measure.SCALED_IN_BILL, Measure.TO_SCALE_IN, Measure.SCALE_IN_EVICTIONS, Measure.MOST_EVICTIONS],
    [Measure.TO_LAUNCH_CALL, Measure.TO_RELAUNCH],
    [Measure.TO_DRIFT, Measure.DRIFTED_BILL],
    [Measure.TO_FINISH, Measure.SPENT],
    [Measure.MEMORY, Measure.CPU, Measure.CALLS, Measure.WRITES],
]


@dataclass
class Result:
    title: str
    # By controller.
    runs: dict[str, Run]
    bounds: Figures


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def details(results: list[Result], controllers: list[str]) -> str:
    """A table for each group of measures. A cell has each controller's figure, and then any bound."""
    figures = [[result.runs[name].figures() for name in controllers] for result in results]
    tables = []
    for measures in GROUPS:
        lines = [
            row(" / ".join(map(str.title, controllers)), *measures),
            row("---", *["---:"] * len(measures)),
        ]
        for result, columns in zip(results, figures, strict=True):
            cells = [
                cell([it.get(measure) for it in columns], result.bounds.get(measure)) for measure in measures
            ]
            if any(cells):
                lines.append(row(result.title, *cells))
        if lines[2:]:
            tables.append("\n".join(lines))
    return "\n\n".join(tables)


def cell(values: list[float | None], bound: float | None) -> str:
    if all(value is None for value in values):
        return ""
    return " / ".join(map(number, values)) + (f" ({number(bound)})" if bound else "")


def summary(results: list[Result]) -> str:
    """Tenon's figures as shares of Karpenter's."""
    figures = [(result.runs["tenon"].figures(), result.runs["karpenter"].figures()) for result in results]
    lines = [row("Measure", "Workloads", "Tenon / Karpenter", "Worst"), row("---", "---:", "---:", "---:")]
    for measure in Measure:
        pairs = [
            (ours[measure], theirs[measure]) for ours, theirs in figures if measure in ours.keys() & theirs
        ]
        ratios = [ours / theirs for ours, theirs in pairs if ours > 0 and theirs > 0]
        ours, theirs = (sum(pair[side] for pair in pairs) for side in range(2))
        if measure in SUMMED and theirs:
            lines.append(row(measure, str(len(pairs)), f"{ours / theirs:#.2g}", ""))
        elif ratios:
            lines.append(
                row(measure, str(len(ratios)), f"{geometric_mean(ratios):#.2g}", f"{max(ratios):#.2g}")
            )
    return "\n".join(lines)


def failures(results: list[Result]) -> str:
    """The checks that did not hold, whose runs may lack figures."""
    return "\n".join(
        f"- {controller.title()} failed `{check['name']}` on {result.title}: {check['detail']}"
        for result in results
        for controller, run in result.runs.items()
        for check in run.record["checks"]
        if check["verdict"] == "failed"
    )


def chart(results: list[Result], path: Path) -> None:
    """The bill over time, for each workload that settles."""
    shown = [result for result in results if Measure.SETTLED_BILL in result.bounds]
    if not shown:
        return
    rows = ceil(len(shown) / 2)
    figure = Figure(figsize=(10, 2.6 * rows), layout="constrained")
    for index, result in enumerate(shown):
        axes = figure.add_subplot(
            rows, 2, index + 1, title=result.title, xlabel="seconds", ylabel="$ an hour"
        )
        for controller, run in result.runs.items():
            times = [sample["at"] - run.at["start"] for sample in run.record["samples"]]
            bills = [sample["costPerHour"] for sample in run.record["samples"]]
            axes.step(times, bills, where="post", color=COLOURS[controller], label=controller.title())
            if "scaled-in" in run.at:
                moment = run.at["settled"] - run.at["start"]
                axes.plot(moment, run.bill("settled"), "v", color=COLOURS[controller])
        for measure in [Measure.SETTLED_BILL, Measure.SCALED_IN_BILL]:
            if bound := result.bounds.get(measure):
                label = "Bound" if measure == Measure.SETTLED_BILL else None
                axes.axhline(bound, color="grey", linestyle=":", label=label)
        axes.set(xlim=0, ylim=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False, loc="lower right", ncols=3)
    figure.savefig(path, dpi=100)
