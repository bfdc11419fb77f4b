"""Reads the files that --trace leaves in a folder."""

import csv
import json
import re


def timeline(folder):
    return json.loads((folder / "timeline.json").read_text())


def task_events(folder):
    return [event for event in timeline(folder)["traceEvents"] if event["ph"] == "X"]


def worker_names(folder):
    """From each `tid` to its worker's name."""
    events = timeline(folder)["traceEvents"]
    return {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}


def routes(folder):
    with (folder / "routing.csv").open() as file:
        return list(csv.DictReader(file))


def report_data(folder):
    page = (folder / "report.html").read_text()
    return json.loads(re.search(r'id="data">(.*?)</script>', page, re.DOTALL)[1])
