"""The reproducibility report: experiments, their stored results, figures and the book."""
