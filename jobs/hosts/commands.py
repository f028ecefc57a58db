"""The commands that the hosts run, their inputs, and their results on threads."""

import subprocess
from pathlib import Path

from jobs.chaos.run import content, table
from jobs.hosts.network import Host

CLUSTER_SCRIPTS = Path(__file__).parents[2] / "cluster"
MAX_SECONDS = 600
#: Each ends with the option that names its output.
COMMANDS = {
    "rebuild": "rebuild corpus --no-shipped --store",
    "evaluate": "evaluate corpus --rules knn,fuzzy-keller --folds 3 --out",
    "fit": "fit train.parquet --effort quick --shard-rows 10000 --model",
    "predict": "predict threads/fit new.parquet --explain 2 --chunk-rows 5000 --out",
    "neighbors": "neighbors train.parquet new.parquet --same label --shard-rows 10000 --out",
}


def write_inputs(disk: Path) -> None:
    table(40_000).to_parquet(disk / "train.parquet")
    table(200_000).to_parquet(disk / "new.parquet", row_group_size=20_000)
    (disk / "corpus").mkdir()
    for rows in range(4000, 16_000, 1000):
        table(rows).to_csv(disk / "corpus" / f"{rows}.csv", index=False)


def arguments(name: str, folder: str) -> list[str]:
    return [*COMMANDS[name].split(), f"{folder}/{name}", "--quiet"]


def start(host: Host, *command: object) -> subprocess.Popen[str]:
    return subprocess.Popen(
        host.command(*command), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


def run_on_threads(host: Host) -> None:
    for name in COMMANDS:
        host.run("knn-dask", *arguments(name, "threads"))


def verdict(process: subprocess.Popen[str], host: Host, name: str, folder: str) -> str:
    """Wait for a command, and compare what it wrote with the result on threads."""
    try:
        _, errors = process.communicate(timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        return "HUNG"
    if process.returncode:
        return f"FAILED with status {process.returncode}: {errors}"
    found, expected = (content(host.disk / place / name) for place in (folder, "threads"))
    return "identical" if found and found == expected else "DIFFERENT"
