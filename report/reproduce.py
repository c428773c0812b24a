"""Recompute the report's results from data and models: ``python -m report.reproduce``."""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

from art_ext import __version__
from art_ext.evaluation.shards import ShardError, run_shards
from art_ext.storage import as_path
from report import store
from report.compare import differences
from report.devices import local_device
from report.experiments.plan import IMAGENET_MODEL, PROFILES, Shard, plan, select
from report.experiments.worker import compute

SCRATCH = store.ROOT / "out" / "reproduce"


def reproduce(
    shards: list[Shard], chosen: list[Shard], profile: str, folder: Path, client: Any = None
) -> dict[str, store.Experiment]:
    """Compute the chosen shards that ``folder`` lacks, and return their experiments that are now whole."""
    settings = {"results_format": store.FORMAT_VERSION, "art_ext": __version__}
    options: dict[str, Any] = {"folder": folder, "settings": settings}
    run_shards(compute, {shard.name: shard for shard in chosen}, client=client, **options)
    whole = {}
    for name in dict.fromkeys(shard.experiment for shard in chosen):
        own = {shard.name: shard for shard in shards if shard.experiment == name}
        if all((folder / f"{shard}.npz").exists() for shard in own):
            whole[name] = store.join(profile, run_shards(compute, own, verbose=False, **options))
        else:
            print(f"{name}: saved, and waiting for its other shards")
    return whole


def matches_committed(name: str, fresh: store.Experiment) -> bool:
    stored = store.read(store.COMMITTED, name)
    if not fresh.weights.items() <= stored.weights.items():
        print(f"{name}: not compared, since the committed results come from other networks")
        return True
    found = differences(fresh.records, stored.records, stored.is_current)
    verdict = "differ from" if found else "match" if stored.is_current else "are no weaker than"
    print(f"{name}: {len(fresh.records)} records {verdict} the committed ones", *found, sep="\n  ")
    return not found


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    work = options.out or SCRATCH / options.profile
    shards = plan(PROFILES[options.profile], options.networks, options.imagenet_model, work)
    chosen = select(shards, options.only) if options.only else shards
    destination = work if options.out or options.profile == "quick" else store.COMMITTED

    with contextlib.ExitStack() as stack:
        client = None
        if options.scheduler:
            from distributed import Client

            client = stack.enter_context(Client(options.scheduler))
            print(f"Device: the Dask cluster at {options.scheduler}", *set(client.run(local_device).values()))
        else:
            print(f"Device: {local_device()}")
        print(f"Profile {options.profile}: {len(chosen)} shards, saved in {work / 'shards'}", flush=True)
        whole = reproduce(shards, chosen, options.profile, work / "shards", client)

    for name, experiment in whole.items():
        store.write(destination, name, experiment)
        print(f"{name}: written to {destination}")
    if not options.out:
        # Shards left here would make the next run a copy of this one, whatever became of the code.
        for shard in shards:
            if shard.experiment in whole:
                (work / "shards" / f"{shard.name}.npz").unlink()
        for checkpoint in (work / "networks").glob("*.checkpoint.pt") if "training" in whole else ():
            checkpoint.unlink()
    if options.profile != "quick":
        return 0
    return sum(not matches_committed(name, store.read(destination, name)) for name in whole)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m report.reproduce", description=__doc__)
    add = parser.add_argument
    add("--profile", choices=PROFILES, default="default", help="quick only compares with the committed results")
    add("--out", type=as_path, metavar="DIR", help="keep shards and results here, and leave report/results alone")
    add("--only", nargs="+", action="extend", metavar="EXPERIMENT", help="such as contrast or accuracy/delta")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster whose workers can import this checkout")
    add("--networks", type=as_path, metavar="DIR", help="checkpoints from `make train`, to replace the published")
    add("--imagenet-model", default=IMAGENET_MODEL, metavar="NAME", help="timm/<model> or pytorchcv/nasnet_4a1056")
    return parser


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError, ShardError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes from the finished shards.")
