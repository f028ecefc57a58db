"""Run the commands while workers are added and killed at random, and compare with calm runs.

python -m jobs.chaos.run [--runs 50] [--seed 0]

The runs take the commands in turn. The seed fixes each run's events, but not where in the work they
fall. Some workers have a disk of their own, if the system allows private mounts.
"""

import argparse
import io
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client

from jobs.chaos.fleet import Fleet, can_hide_folders, empty_fleet, meanwhile
from knn_dask.cli.main import run
from knn_dask.study.result import TIMES

MOST_WORKERS = 8
OWN_DISK_SHARE = 0.3
KILL_SHARE = 0.5
MEAN_PAUSE_SECONDS = 1.0
#: The first event is a death, and comes within this time, so that no run is calm.
FIRST_EVENT_SECONDS = 0.3
#: `{data}` holds the inputs and the calm results, and `{out}` is what the run writes.
COMMANDS = {
    "fit": "fit {data}/train.csv --rule fuzzy-keller --model {out}",
    "fit on shards": "fit {data}/train.csv -k 5 --shard-rows 150 --model {out}",
    "predict": "predict {data}/fit {data}/new.parquet --chunk-rows 50 --out {out}",
    "predict to CSV": "predict {data}/fit {data}/new.csv --chunk-rows 50 --out {out}.csv",
    "predict on shards": "predict {data}/fit-on-shards {data}/new.parquet --chunk-rows 200 "
    "--out {out}",
    "evaluate": "evaluate {data}/corpus --rules knn,fuzzy --folds 3 --out {out}",
    "rebuild": "rebuild {data}/corpus --no-shipped --store {out}",
}


def table(rows: int) -> pd.DataFrame:
    generator = np.random.default_rng(rows)
    X = pd.DataFrame(generator.normal(size=(rows, 3)), columns=list("abc"))
    return X.assign(label=np.where(X["a"] + generator.normal(size=rows) > 0, "yes", "no"))


def write_inputs(data: Path) -> None:
    table(600).to_csv(data / "train.csv", index=False)
    table(800).to_csv(data / "new.csv", index=False)
    table(800).to_parquet(data / "new.parquet", row_group_size=200)
    (data / "corpus").mkdir()
    for rows in (100, 150, 220):
        table(rows).to_csv(data / "corpus" / f"{rows}.csv", index=False)


def content(out: Path) -> dict[str, object]:
    """The tables, models and measurements that a command wrote, without its timings."""
    found: dict[str, object] = {}
    for file in [*out.rglob("*"), *out.parent.glob(f"{out.name}.csv")]:
        name = str(file).removeprefix(str(out))
        if file.suffix == ".parquet":
            found[name] = pd.read_parquet(file).drop(columns=list(TIMES), errors="ignore").to_csv()
        elif name in (".csv", "/model.json", "/current.json") or name.startswith("/results/"):
            found[name] = file.read_text()
    return found


def run_command(name: str, data: Path, out: Path) -> dict[str, object] | str:
    """What the command wrote, or what it printed if it failed."""
    arguments = [word.format(data=data, out=out) for word in COMMANDS[name].split()]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as printed:
        status = run([*arguments, "--quiet"])
    return printed.getvalue() if status else content(out)


def disturb(
    fleet: Fleet, data: Path, chance: random.Random, done: threading.Event, events: Counter[str]
) -> None:
    pause, must_kill = chance.uniform(0, FIRST_EVENT_SECONDS), True
    while not done.wait(pause):
        alive = fleet.alive()
        if alive and (must_kill or len(alive) == MOST_WORKERS or chance.random() < KILL_SHARE):
            fleet.kill([chance.choice(alive)])
            events["killed"] += 1
            if len(alive) == 1:
                events["times with no worker"] += 1
        else:
            add_worker(fleet, data, chance, events)
        pause, must_kill = chance.expovariate(1 / MEAN_PAUSE_SECONDS), False


def add_worker(fleet: Fleet, data: Path, chance: random.Random, events: Counter[str]) -> None:
    own_disk = chance.random() < OWN_DISK_SHARE and can_hide_folders()
    fleet.add(str(data) if own_disk else None)
    events["added with its own disk" if own_disk else "added"] += 1
    events["most at once"] = max(events["most at once"], len(fleet.alive()))


@contextmanager
def chaos(fleet: Fleet, data: Path, seed: str, events: Counter[str]) -> Iterator[None]:
    """Workers outlive a run. Some are added as it starts, and join while it is under way."""
    chance = random.Random(seed)
    wanted = min(chance.randint(1, MOST_WORKERS), len(fleet.alive()) + 2)
    for _ in range(wanted - len(fleet.alive())):
        add_worker(fleet, data, chance, events)
    with meanwhile(lambda done: disturb(fleet, data, chance, done, events)):
        yield


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    names, events, identical = list(COMMANDS), Counter[str](), 0
    with tempfile.TemporaryDirectory() as folder, empty_fleet() as fleet:
        data = Path(folder).resolve()
        write_inputs(data)
        calm = {name: run_command(name, data, data / name.replace(" ", "-")) for name in names}
        if failed := [one for one in calm.values() if not one or isinstance(one, str)]:
            raise SystemExit(f"A calm run failed: {failed[0]}")
        fleet.add()
        with Client(fleet.address) as client:
            client.wait_for_workers(1)
            for number in range(options.runs):
                name, started = names[number % len(names)], time.monotonic()
                with chaos(fleet, data, f"{options.seed} {number}", events):
                    found = run_command(name, data, data / f"run-{number}")
                if found == calm[name]:
                    identical += 1
                    verdict = "identical"
                else:
                    verdict = f"FAILED: {found}" if isinstance(found, str) else "DIFFERENT"
                print(f"{number:3} {name:18} {time.monotonic() - started:5.1f} s  {verdict}")
    print(f"{identical} of {options.runs} runs were identical. Workers: {json.dumps(events)}")
    return 0 if identical == options.runs else 1


if __name__ == "__main__":
    sys.exit(main())
