# In a clone: conda env create -f environment.yml && conda activate alexnet
name: alexnet
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14  # Hydra 1.3 crashes on 3.14
  - c-compiler  # Triton builds its launcher in C when it first runs on a GPU
  - pip
  - pip:
      - --editable .  # the dependencies are in pyproject.toml; PyTorch's wheels bring CUDA along
