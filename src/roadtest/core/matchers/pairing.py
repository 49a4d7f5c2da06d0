"""Pairing expectations with items one-to-one, so that the order of neither list matters."""

from collections.abc import Sequence

from roadtest.core.matchers.truth import Truth

Table = Sequence[Sequence[Truth]]
"""Whether each expectation (row) fits each item (column)."""


def pair(table: Table, *, unknown_fits: bool = False) -> dict[int, int]:
    """Pairs as many rows as possible with a column each (a maximum bipartite matching). Maps row to column.

    With `unknown_fits`, an unknown counts as a fit.
    """
    edges = [
        [column for column, fit in enumerate(row) if fit is True or (unknown_fits and fit is not False)]
        for row in table
    ]
    column_of: dict[int, int] = {}
    row_of: dict[int, int] = {}
    for start in range(len(edges)):
        column, reached_from = _free_column(start, edges, row_of)
        while column is not None:
            row = row_of[column] = reached_from[column]
            column_of[row], column = column, column_of.get(row)
    return column_of


def _free_column(start: int, edges: list[list[int]], row_of: dict[int, int]) -> tuple[int | None, dict[int, int]]:
    """Breadth-first search for an augmenting path."""
    reached_from: dict[int, int] = {}
    rows = [start]
    for row in rows:
        for column in edges[row]:
            if column not in reached_from:
                reached_from[column] = row
                if column not in row_of:
                    return column, reached_from
                rows.append(row_of[column])
    return None, reached_from


def all_paired(table: Table) -> Truth:
    """Whether every row can be paired with a different column. Unknown if that depends on an unknown fit."""
    if len(pair(table)) == len(table):
        return True
    possible = pair(table, unknown_fits=True)
    if len(possible) < len(table):
        return False
    return next(table[row][column] for row, column in possible.items() if table[row][column] is not True)
