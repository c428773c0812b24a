format: jb-book
root: index
chapters:
  - file: tutorial
  - file: theory
  - file: contrast
  - file: galleries
  - file: accuracy
  - file: distortion
  - file: tradeoff
  - file: training
  - file: deviations
  - file: rebuilding
  - file: citing
