"""Our accuracies beside the outputs left in the authors' notebooks, which are not the paper's numbers."""

import pandas as pd

from report import captions
from report.evidence import Evidence
from report.exhibits import Section, TableExhibit
from report.experiments.plan import COMBINATION, PARTS
from report.sections.accuracy import CLEAN, accuracies
from report.store import ROOT
from report.wording import METHODS, NETWORKS, estimate, points, span

# In per cent, from the history of github.com/revbucket/mister_ed.
OUTPUTS = ROOT / "report" / "authors_notebooks.csv"
THREATS = (CLEAN, *PARTS, COMBINATION)


def section(evidence: Evidence) -> Section:
    outputs = pd.read_csv(OUTPUTS, dtype={"commit": str}).melt(["commit", "trained_against"], var_name="attack")
    theirs = outputs.assign(
        network="authors_" + outputs["trained_against"], method="notebook", accuracy=outputs["value"] / 100
    )
    records = {"paper": evidence.records("paper"), "search": evidence.records("accuracy")}
    ours = pd.concat({method: accuracies(own) for method, own in records.items()}, names=["method"]).reset_index()
    ours = ours[ours["network"].isin(theirs["trained_against"]) & ours["attack"].isin(THREATS)]
    data = pd.concat([theirs, ours.assign(trained_against=ours["network"])])
    data = data.sort_values("trained_against", kind="stable")
    rows = [
        {
            "Training": NETWORKS[str(network)],
            "Source": METHODS.get(str(method), f"notebook output {own['commit'].iloc[0]}"),
            **{row["attack"].replace(CLEAN, "Clean"): estimate(row, "accuracy", points) for _, row in own.iterrows()},
        }
        for (network, method), own in data.groupby(["trained_against", "method"], sort=False)
    ]
    caption = (
        "Accuracy in per cent, clean and under three threats. A notebook output was left in the named commit of "
        "mister_ed, the library of Jordan et al. It is not a number that they published, and is for their own attack "
        "on an unpublished network. The other rows are art_ext's runs on different networks, with 95% Wilson "
        f"intervals, on CIFAR-10 test images {span(records['paper']['image'])} for their optimiser and "
        f"{span(records['search']['image'])} for the search. The rest of this caption describes those runs. "
        f"{captions.threats(affine=False)} {captions.methods('paper', 'search')} "
        f"{captions.defended(evidence.retrained)} {evidence.credit('paper', 'accuracy')}"
    )
    by_row = data.pivot(index=["method", "trained_against"], columns="attack", values="accuracy")
    facts = {
        "theirs": by_row.loc["notebook"],
        "ours": by_row.loc["paper"],
        "rows": len(by_row),
        "combination_lowest": int((by_row[COMBINATION] <= by_row[list(PARTS)].min(axis=1)).sum()),
    }
    columns = ["network", "method", "commit", "attack", "images", "accuracy", "accuracy_low", "accuracy_high"]
    return Section([TableExhibit("table-authors-notebooks", caption, pd.DataFrame(rows), data[columns], 2)], facts)
