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
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def details(results: list[Result], controllers: list[str]) -> str:
    """Each figure, by measure and then by workload."""
    figures = [[result.runs[name].figures() for name in controllers] for result in results]
    lines = [row("Measure", "Workload", *map(str.title, controllers), "Bound")]
    lines.append(row("---", "---", *["---:"] * (len(controllers) + 1)))
    for measure in Measure:
        label = str(measure)
        for result, columns in zip(results, figures, strict=True):
            if any(measure in column for column in columns):
                values = [*(column.get(measure) for column in columns), result.bounds.get(measure)]
                lines.append(row(label, result.title, *map(number, values)))
                label = ""
    return "\n".join(lines)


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
            lines.append(row(measure, str(len(pairs)), f"{ours / theirs:.2f}", ""))
        elif ratios:
            lines.append(
                row(measure, str(len(ratios)), f"{geometric_mean(ratios):.2f}", f"{max(ratios):.2f}")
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
