"""One set of lines builds a single table, or each table of a layer from inside a loop."""

from collections.abc import Callable
from operator import itemgetter

from bagbench.model.script import literal
from bagbench.suites.embeddings.counts import batch_count, layer_tables, lookup_count
from bagbench.suites.embeddings.reproducers.source import Lines, indented, list_assignment
from bagbench.suites.embeddings.tables import Spec, row_count


class TableValues:
    """Writes a value as a literal where all the tables agree on it, and otherwise as a variable of the loop."""

    def __init__(self, case: Spec) -> None:
        self.case = case
        self._tables = layer_tables(case)
        self._loop_variables: dict[str, list[str]] = {}

    def of(self, name: str, value_of: Callable[[Spec], object]) -> str:
        literals = [literal(value_of(table)) for table in self._tables]
        if len(set(literals)) == 1:
            return literals[0]
        self._loop_variables[name] = literals
        return name

    def axis(self, name: str) -> str:
        return self.of(name, itemgetter(name))

    def rows(self) -> str:
        return self.of("rows", row_count)

    def lookups(self) -> str:
        return self.of("lookups", lookup_count)

    def batches(self) -> str:
        return self.of("batch_count", batch_count)

    def loop(self, body: Lines) -> Lines:
        """Run `body`, which was written with these values, once for each table."""
        if not self._loop_variables:
            return body  # Tables always differ in their seeds, so there is only one.
        lines: Lines = []
        for name, literals in self._loop_variables.items():
            lines += list_assignment(f"{name}_by_table", literals)
        names = ", ".join(self._loop_variables)
        lists = ", ".join(f"{name}_by_table" for name in self._loop_variables)
        if len(self._loop_variables) > 1:
            lists = f"zip({lists})"
        return [*lines, f"for {names} in {lists}:", *indented(body)]
