"""Runs a layer whose tables are spread over the ranks of torch.distributed. It imports torch."""
