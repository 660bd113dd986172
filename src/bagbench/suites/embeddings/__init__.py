"""The suite of PyTorch's embedding operators. `suite.py` lists what it offers."""
