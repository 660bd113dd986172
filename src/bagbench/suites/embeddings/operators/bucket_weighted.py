"""In Caffe2's BucketWeighted layer, each score or id falls into a bucket, which has one learned weight."""

from collections.abc import Iterator
from typing import Any

from bagbench.model.code import names_code
from bagbench.model.operator import Footprint
from bagbench.model.parameters import Parameters, Point
from bagbench.suites.embeddings.axes import BAG_AXES, table_axes
from bagbench.suites.embeddings.benchmark import TableBenchmark, spec_of
from bagbench.suites.embeddings.counts import lookup_count, vector_size
from bagbench.suites.embeddings.implementations import implementation
from bagbench.suites.embeddings.tables import Spec

# Without `pooled` there is no table, and these stay at their defaults.
_POOLING_AXES = (
    *("rows", "max_rows", "dim", "lengths", "sparse", "index_dtype"),
    *("distribution", "hot_share", "hot_ids", "batches"),
)


class _BucketWeighted(TableBenchmark):
    def unused_axes(self, parameters: Point) -> tuple[str, ...]:
        return () if parameters.get("pooled") else _POOLING_AXES

    def why_not_this_operator(self, case: Parameters) -> str | None:
        if implementation(case["impl"]).is_layer or case["phase"] == "step":
            return "bucket_weighted has forward and backward, eager or compiled"
        if (names_code(case["impl"]) or implementation(case["impl"]).is_by_hand) and not case["pooled"]:
            return "bucket_weighted calls no embedding_bag without pooled"
        return None

    def warnings(self, case: Parameters) -> Iterator[str]:
        if case["hash_buckets"]:
            from bagbench.suites.embeddings.inputs.notes import about_hashing

            yield from about_hashing(vector_size(case))
        yield from super().warnings(case)

    def footprint(self, case: Parameters) -> Footprint:
        lookups = lookup_count(spec_of(case))
        entries = vector_size(case)
        # The bytes for each lookup and each entry are rough allowances, and were not measured.
        of_buckets = Footprint(
            resident=16 * (lookups + entries),
            per_call=32 * lookups + 8 * entries,
            host=128 * (lookups + entries),
            largest_block=4 * max(lookups, entries),
        )
        if not case["pooled"]:
            return of_buckets
        return Footprint.together([super().footprint(case), of_buckets])

    def script_lines(self, case: Spec) -> list[str]:
        from bagbench.suites.embeddings.reproducers.buckets import bucket_script

        return bucket_script(case)


@_BucketWeighted.declare(
    **table_axes(*BAG_AXES, "boundaries", "max_score", "categorical_limit", "hash_buckets", "pooled")
)
def bucket_weighted(case: Spec) -> Any:
    from bagbench.suites.embeddings.timed.buckets import BucketWeights, weighted_sums

    return weighted_sums(case) if case["pooled"] else BucketWeights(case)
