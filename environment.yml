# conda env create -f environment.yml && conda activate art-ext && make test
name: art-ext
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch>=2.9
  - torchvision
  - adversarial-robustness-toolbox=1.20.1
  - matplotlib-base
  - seaborn-base
  - make
  - pip
  - pip:
      - -e .
