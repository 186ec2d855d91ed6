# micromamba create -f environment.yml && micromamba activate tracefn
name: tracefn
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - jax>=0.7.2
  - numpy>=2
  - scipy
  - python-flatbuffers
  - platformdirs
  - ipython>=9
  - ipywidgets>=8.1
  - jupyterlab>=4
  - nbclient
  - nbval=0.11
  - optax
  - pytest>=8
  - pip
  - pip:
      - --editable .
