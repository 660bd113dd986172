"""The operators are found here by their declarations. Each imports numpy, torch and `reproducers` only on use."""
