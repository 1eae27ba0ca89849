"""Scores the shape checker on a set of programs that were written without a look at it.

    python tests/shapes/programs/score.py first [PROJECT ...] [-v] [--prepare]

The programs and their edits are model-written, and label.py labelled each edit by running it.
A report on an original or on a harmless edit is a false alarm. A mistake that runs all the same,
by broadcasting for example, is counted apart. Without -v nothing of a program is shown.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
TIME_LIMIT = 120
# Each group's heading, and the outcome that -v does not list.
GROUPS = {
    "failing": ("failing edits caught", "reported"),
    "original": ("false alarms on originals", "silent"),
    "harmless": ("false alarms on harmless edits", "silent"),
    "running": ("reports on mistakes that run", "silent"),
}


def group_of(edit):
    if edit is None:
        return "original"
    if edit["label"] == "fails":
        return "failing"
    return "harmless" if edit["kind"] == "harmless" else "running"


def cases_of(project):
    """A project's edits, after None for the project as it is."""
    return [None, *json.loads((project / "mutants.json").read_text())]


def edited_copy(project, edit, scratch):
    folder = Path(scratch) / project.name
    shutil.copytree(project, folder, ignore=shutil.ignore_patterns("mutants.json"))
    if edit:
        path = folder / edit["file"]
        text = path.read_text()
        if text.count(edit["old"]) != 1:
            raise ValueError(f"{project.name}: {edit['old']!r} must occur exactly once")
        path.write_text(text.replace(edit["old"], edit["new"]))
    return folder


def check(project, edit, prepare):
    """The outcome for an edited copy, "reported", "silent" or "crashed", and the output."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = edited_copy(project, edit, scratch)
        if prepare and (folder / "prepare.py").exists():
            subprocess.run([sys.executable, "prepare.py"], cwd=folder, check=True)
        search = [str(HERE.parents[2]), os.environ.get("PYTHONPATH")]
        try:
            done = subprocess.run(
                [sys.executable, "-m", "modkit.shapes", str(folder)],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search))},
                capture_output=True,
                text=True,
                timeout=TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            return "crashed", f"no answer in {TIME_LIMIT} s"
    output = (done.stdout + done.stderr).strip()
    # Python also exits with 1 when the checker raises, or is not there.
    broken = "Traceback (most recent call last)" in output or "No module named" in done.stderr
    if broken or done.returncode not in (0, 1):
        return "crashed", output
    return ("reported" if done.returncode else "silent"), output


def show(project, edit, outcome, output):
    print(f"{project.name}: {group_of(edit)}, {outcome}")
    if edit:
        print(f"  {edit['file']}: {edit['old']!r} -> {edit['new']!r}")
        print(f"  when run: {edit.get('error', 'no error')}")
    if outcome != "silent":
        print(*(f"  {line}" for line in output.splitlines()), sep="\n")


def main():
    parser = argparse.ArgumentParser(description="Score the shape checker on a set of programs.")
    parser.add_argument(
        "set", choices=sorted({path.parts[-3] for path in HERE.glob("*/*/mutants.json")})
    )
    parser.add_argument("projects", nargs="*", help="all of the set by default")
    parser.add_argument("-v", "--verbose", action="store_true", help="list misses and alarms")
    parser.add_argument("-j", "--jobs", type=int, default=1, help="checks to run at once")
    parser.add_argument("--prepare", action="store_true", help="write the data files first")
    args = parser.parse_args()
    root = HERE / args.set
    names = args.projects or sorted(path.parent.name for path in root.glob("*/mutants.json"))
    cases = [(root / name, edit) for name in names for edit in cases_of(root / name)]
    outcomes = {group: [] for group in GROUPS}
    with ThreadPoolExecutor(args.jobs) as pool:
        results = pool.map(lambda case: check(*case, args.prepare), cases)
        for (project, edit), (outcome, output) in zip(cases, results, strict=True):
            group = group_of(edit)
            outcomes[group].append(outcome)
            if args.verbose and outcome != GROUPS[group][1]:
                show(project, edit, outcome, output)
    for group, (heading, _) in GROUPS.items():
        print(f"{heading}: {outcomes[group].count('reported')}/{len(outcomes[group])}")
    print(f"crashes: {sum(found.count('crashed') for found in outcomes.values())}/{len(cases)}")


if __name__ == "__main__":
    main()
