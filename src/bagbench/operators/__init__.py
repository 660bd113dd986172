"""The operators: how each is built, checked and counted. Imports torch."""

from bagbench.operators.base import Operator
from bagbench.operators.embedding import Embedding
from bagbench.operators.embedding_bag import EmbeddingBag
from bagbench.operators.sparse_lengths import SparseLengthsSum, SparseLengthsWeightedSum

OPERATORS: dict[str, type[Operator]] = {
    "embedding": Embedding,
    "embedding_bag": EmbeddingBag,
    "sparse_lengths_sum": SparseLengthsSum,
    "sparse_lengths_weighted_sum": SparseLengthsWeightedSum,
}
