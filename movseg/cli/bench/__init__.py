"""`movseg bench`: the registry of benchmark commands."""

import typer

from movseg.cli.bench import ablation, clicks, flow, masks, matting, mot, scan, scenarios, speed, voc
from movseg.cli.bench.common import BenchmarkFunction, make_benchmark_command

BENCHMARKS: dict[str, BenchmarkFunction] = {
    "davis": masks.run_davis_benchmark,
    "cdnet": masks.run_cdnet_benchmark,
    "fbms": masks.run_fbms_benchmark,
    "segtrack": masks.run_segtrack_benchmark,
    "ft3d": masks.run_flying_things_benchmark,
    "fusionseg": masks.run_fusionseg_benchmark,
    "clicks": clicks.run_click_benchmark,
    "mot": mot.run_mot_benchmark,
    "scenarios": scenarios.run_scenario_benchmark,
    "matting": matting.run_matting_benchmark,
    "scan": scan.run_scan_benchmark,
    "speed": speed.run_speed_benchmark,
    "workloads": speed.run_workload_benchmark,
    "flow": flow.run_flow_benchmark,
    "ablation": ablation.run_ablation_benchmark,
    "voc": voc.run_voc_benchmark,
}

app = typer.Typer(no_args_is_help=True, help="Measure accuracy and speed.")
for name, run_benchmark in BENCHMARKS.items():
    app.command(name)(make_benchmark_command(name, run_benchmark))
