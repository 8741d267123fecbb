"""`make bench`. docs/performance.md gives the method."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict

from bench import copies, detaching, review, skills, team_views  # noqa: F401  Each adds its cases.
from bench.cases import CASES
from bench.programs import setting

TITLES = {
    "direct": "`direct`",
    "messages": "`direct`, Messages",
    "responses": "`direct`, Responses",
    "litellm": "`litellm`",
    "textual": "Bare Textual",
    "vibe": "Mistral Vibe",
}


def measure(program, names, runs, scale):
    values = defaultdict(list)
    with setting(program) as made:
        made.warm_up()
    for name in names:
        function, programs = CASES[name]
        for _ in range(runs * (program in programs)):
            with setting(program) as made:
                for figure, value in function(made, scale):
                    values[figure].append(value)
                    print(f"{program}: {figure}: {shown(summarise([value]), figure)}", file=sys.stderr)
    return {figure: summarise(each) for figure, each in values.items()}


def summarise(values):
    """Key echoes are pooled, and give their 95th percentile. Anything else gives its median."""
    if isinstance(values[0], list):
        return statistics.quantiles([wait for run in values for wait in run], n=20, method="inclusive")[-1]
    return statistics.median(values)


def measure_offline(program, arguments):
    """Another project's program is given no network but loopback, which bubblewrap sets up."""
    command = [
        sys.executable,
        "-m",
        "bench",
        *arguments.cases,
        f"--runs={arguments.runs}",
        f"--only={program}",
        "--json",
    ]
    return json.loads(subprocess.check_output(["bwrap", "--unshare-net", "--dev-bind", "/", "/", *command]))


def main():
    parser = argparse.ArgumentParser(prog="bench", epilog="VIBE names Mistral Vibe's program; BANDSTAND, ours.")
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the sizes of stream, blocks, long and resume")
    parser.add_argument("--only", choices=TITLES, action="append")
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}")
    plan = arguments.cases or list(CASES), arguments.runs, arguments.scale
    if arguments.json:
        print(json.dumps(measure(arguments.only[0], *plan)))
        return
    os.environ["VIBE"] = os.environ.get("VIBE") or shutil.which("vibe") or ""
    programs = [
        each for each in arguments.only or TITLES if each != "vibe" or (os.environ["VIBE"] and shutil.which("bwrap"))
    ]
    results = {each: measure_offline(each, arguments) if each == "vibe" else measure(each, *plan) for each in programs}
    print("| Measure | " + " | ".join(TITLES[each] for each in programs) + " |\n|---|" + "--:|" * len(programs))
    for figure in dict.fromkeys(figure for result in results.values() for figure in result):
        cells = (shown(results[each].get(figure), figure) for each in programs)
        print(f"| {figure} | {' | '.join(cells)} |")


def shown(value, figure):
    return "" if value is None else f"{value:,.{ {'s': 2, 'times': 2, '%': 1}.get(figure.rpartition(' ')[2], 0) }f}"


if __name__ == "__main__":
    main()
