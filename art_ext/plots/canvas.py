"""What all figures share."""

import matplotlib.pyplot as plt
from matplotlib.figure import Figure


def new_figure(width: float, height: float, layout: str = "constrained") -> Figure:
    """A figure that a notebook shows once and that pyplot does not keep alive."""
    figure = plt.figure(figsize=(width, height), layout=layout)
    plt.close(figure)
    return figure


def plain(text: object) -> str:
    """Users' text, which Matplotlib would read as mathematics between dollar signs."""
    return str(text).replace("$", r"\$")
