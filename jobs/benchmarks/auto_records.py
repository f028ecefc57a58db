"""Dear results, kept in a file of JSON lines so that a benchmark need not repeat them."""

import json

import pandas as pd


class Records:
    def __init__(self, path):
        self.path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self.all = [json.loads(line) for line in lines]

    def has(self, **key):
        return any(key.items() <= record.items() for record in self.all)

    def add(self, **record):
        self.all.append(record)
        with self.path.open("a") as out:
            print(json.dumps(record), file=out)

    def frame(self):
        return pd.DataFrame(self.all)
