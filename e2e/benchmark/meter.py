"""Plays one workload against one controller, and meters the controller's process."""

import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from dataclasses import asdict, dataclass
from pathlib import Path

from workloads import CLASS, Json, Workload, pool

# As often as Prometheus would.
SCRAPE_SECONDS = 15
LOOPBACK_AWS = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@dataclass
class Usage:
    """What the controller's process has used so far."""

    peak_mib: float = 0
    cpu_seconds: float = 0
    writes: float = 0

    def read(self, process: Path) -> None:
        ticks = (process / "stat").read_text().rsplit(")")[1].split()
        self.cpu_seconds = (int(ticks[11]) + int(ticks[12])) / os.sysconf("SC_CLK_TCK")
        if peak := re.search(r"VmHWM:\s+(\d+)", (process / "status").read_text()):
            self.peak_mib = int(peak[1]) / 1024

    def scrape(self, process: Path) -> None:
        if port := re.search(r"\0METRICS_PORT=(\d+)", (process / "environ").read_text()):
            text = urllib.request.urlopen(f"http://127.0.0.1:{port[1]}/metrics", timeout=10).read().decode()
            pattern = r'^client_go_request_total\{.*method="(?:POST|PUT|PATCH|DELETE)".*\} (\S+)'
            self.writes = sum(map(float, re.findall(pattern, text, re.MULTILINE)))


def controller_under(parent: int) -> Path | None:
    """The descendant that was given a metrics port."""
    children = (path.read_text().split() for path in Path(f"/proc/{parent}/task").glob("*/children"))
    for child in (pid for listed in children for pid in listed):
        process = Path(f"/proc/{child}")
        if found := controller_under(int(child)):
            return found
        if "\0METRICS_PORT=" in (process / "environ").read_text():
            return process
    return None


@dataclass
class Bench:
    tenon: str
    cluster: str
    budget: str
    folder: Path

    def run(self, name: str, workload: Workload, controller: str) -> tuple[Json, Usage]:
        """A run that the folder already holds is read and not repeated."""
        folder = self.folder / name / controller
        if not (folder / "usage.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            usage = self.play(workload, controller, folder)
            (folder / "usage.json").write_text(json.dumps(asdict(usage)))
        record = json.loads((folder / "run-0.json").read_text())
        return record, Usage(**json.loads((folder / "usage.json").read_text()))

    def play(self, workload: Workload, controller: str, folder: Path) -> Usage:
        scenario = {
            "world": {"catalog": ["c*", "m*", "r*"]},
            "manifests": [str(CLASS), pool(self.budget)],
            # The last wait leaves time for a last scrape.
            "steps": [*workload.steps, {"wait": f"{SCRAPE_SECONDS}s"}],
            "settle": {"within": "1s", "quietFor": "0s"},
        }
        (folder / "run.json").write_text(json.dumps(scenario))
        command = [self.tenon, "chaos", "run", folder / "run.json", "--report", folder]
        command += ["--cluster", self.cluster, "--controller", controller]
        usage, scraped = Usage(), time.monotonic()
        with subprocess.Popen(
            command, stdout=sys.stderr, env=os.environ | LOOPBACK_AWS | workload.env
        ) as run:
            while run.poll() is None:
                try:
                    if process := controller_under(run.pid):
                        usage.read(process)
                        if time.monotonic() - scraped >= SCRAPE_SECONDS - 1:
                            scraped = time.monotonic()
                            usage.scrape(process)
                except OSError:
                    pass  # The process was starting or ending.
                time.sleep(0.5)
        if not (folder / "run-0.json").exists():
            sys.exit(f"{controller} could not be run")
        return usage
