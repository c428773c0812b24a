title: Quantifying Perceptual Distortion of Adversarial Examples, reproduced
author: The art_ext developers
copyright: "2026"
only_build_toc_files: true

execute:
  # The cache looks at cell text only, and would serve stale output when the library changes.
  execute_notebooks: force
  run_in_temp: true
  timeout: 900
  stderr_output: remove

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

sphinx:
  extra_extensions: [sphinx_proof, sphinxcontrib.katex]
  config:
    html_math_renderer: katex
    # Served from the site, so that formulas render offline.
    katex_css_path: katex/katex.min.css
    nb_execution_raise_on_error: true
    nb_execution_show_tb: true
