title: Quantifying Perceptual Distortion of Adversarial Examples, reproduced
author: The art_ext developers
copyright: "2026-2027"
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
  extra_extensions: [sphinx.ext.autodoc, sphinx_proof, sphinxcontrib.katex]
  local_extensions: {docstrings: _ext, labelled_cells: _ext, plain_notebooks: _ext}
  config:
    html_math_renderer: katex
    # Served from the site, so that formulas render offline.
    katex_css_path: katex/katex.min.css
    nb_execution_raise_on_error: true
    nb_execution_show_tb: true
    # The manual links to headings as GitHub names them.
    myst_heading_anchors: 6
    # Each name has a heading instead.
    toc_object_entries: false
    default_role: literal
    autodoc_inherit_docstrings: false
    autodoc_member_order: bysource
    autodoc_typehints: none
    # Linking to the classes of other packages would need a network.
    nitpick_ignore_regex: [["py:.*", ".*"]]
