"""The accuracy table: four networks under six threats."""

import pandas as pd

from art_ext.evaluation import summarise
from art_ext.evaluation.records import outcomes
from report import captions
from report.evidence import Evidence, where
from report.exhibits import Section, TableExhibit
from report.experiments.plan import COMBINATION, FIRST_UNTUNED, PARTS, THREATS
from report.wording import METHODS, NETWORKS, count, estimate, points, span

CLEAN = "none"


def section(evidence: Evidence) -> Section:
    search, paper = evidence.records("accuracy"), evidence.records("paper")
    subset = search[search["image"].isin(paper["image"])]
    tables = {"search": accuracies(search), "subset": accuracies(subset), "paper": accuracies(paper)}
    data = pd.concat(
        [table.assign(method="paper" if name == "paper" else "search") for name, table in tables.items()]
    ).reset_index()
    data = data[(data["attack"] != CLEAN) | (data["method"] == "search")].drop_duplicates()
    data = data.sort_values("attack", key=lambda names: names.map([CLEAN, *THREATS].index), kind="stable")

    rows = [
        {
            "Threat": threat,
            "Attack": "" if threat == CLEAN else METHODS[str(method)],
            "Images": count(images),
            **{NETWORKS[row["network"]]: estimate(row, "accuracy", points) for _, row in own.iterrows()},
        }
        for (threat, method, images), own in data.groupby(["attack", "method", "images"], sort=False)
    ]
    caption = (
        "Accuracy in per cent of four ResNet-32 networks (columns) by threat and attack (rows), with 95% Wilson "
        f"intervals, out of CIFAR-10 test images {span(search['image'])} or {span(paper['image'])}. "
        f"{captions.ACCURACY} Lower means a stronger attack. {captions.threats()} "
        f"{captions.methods('search', 'paper')} {captions.defended(evidence.retrained)} "
        f"{evidence.credit('accuracy', 'paper')} {captions.RECONSTRUCTION}"
    )
    gap = (tables["paper"]["accuracy"] - tables["subset"]["accuracy"]).drop(CLEAN, level="attack")
    pairs = paper.merge(subset, on=["network", "attack", "image"], suffixes=("_paper", "_search"))
    reach = beyond_the_parts(search)
    facts = {
        **{name: table["accuracy"] for name, table in tables.items()},
        "images": span(search["image"]),
        "count": search["image"].nunique(),
        "compared": paper["image"].nunique(),
        "untuned": search["image"].min() >= FIRST_UNTUNED,
        "gap": gap,
        "only_search": (pairs["success_search"] & ~pairs["success_paper"]).sum(),
        "only_paper": (pairs["success_paper"] & ~pairs["success_search"]).sum(),
        **reach[["only_combination", "only_a_part"]].sum().to_dict(),
    }
    table = TableExhibit("table-accuracy", caption, pd.DataFrame(rows), data, labels=3)
    return Section([table, _reach_table(reach, span(search["image"]), evidence)], facts)


def accuracies(records: pd.DataFrame) -> pd.DataFrame:
    """Accuracy with its interval, by network and threat. The threat "none" is the clean accuracy."""
    rows = {}
    for network, own in records.groupby("network", sort=False):
        table = summarise(own, metrics=[]).table
        threats = own["attack"].unique()
        for threat, source, kind in [(CLEAN, threats[0], "clean"), *((t, t, "robust") for t in threats)]:
            values = {f"accuracy{end}": table.loc[source, f"{kind}_accuracy{end}"] for end in ("", "_low", "_high")}
            rows[network, threat] = {"images": int(table.loc[source, "images"]), **values}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["network", "attack"])


def beyond_the_parts(records: pd.DataFrame) -> pd.DataFrame:
    """By network, how many images δ+StAdv and its parts break."""
    rows = []
    for network, own in records.groupby("network", sort=False):
        results = outcomes(own)
        broken = results.pivot(index="image", columns="attack", values="broken")
        both, by_a_part = broken[COMBINATION], broken[list(PARTS)].any(axis=1)
        kinds = {"by_a_part": by_a_part, "broken": both, "only_combination": both & ~by_a_part}
        kinds |= {"only_a_part": by_a_part & ~both, "correct": where(results, attack=COMBINATION)["correct"]}
        rows.append({"network": network, **{kind: images.sum() for kind, images in kinds.items()}})
    return pd.DataFrame(rows)


def _reach_table(reach: pd.DataFrame, images: str, evidence: Evidence) -> TableExhibit:
    titles = {
        "correct": "Correct",
        "by_a_part": "δ or StAdv",
        "broken": COMBINATION,
        "only_combination": f"Only {COMBINATION}",
        "only_a_part": "Only a part",
    }
    counts = reach.set_index("network").rename(index=NETWORKS)[list(titles)]
    counts.loc["all four"] = counts.sum()
    cells = counts.map(count).rename(columns=titles).rename_axis("Network").reset_index()
    caption = (
        f"What combining adds at a fixed budget. Correct counts the CIFAR-10 test images {images} that each ResNet-32 "
        "gets right, and the other columns those of them that art_ext's default search breaks under the named threats. "
        f"{captions.threats(affine=False)} {captions.defended(evidence.retrained)} {evidence.credit('accuracy')}"
    )
    return TableExhibit("table-combination-reach", caption, cells, reach)
