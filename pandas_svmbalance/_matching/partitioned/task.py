"""The task of a table's sample, whose problems reach all of the table's rows."""

from functools import cached_property
from typing import Any

import numpy as np

from ..._core.partitions import Partitions
from ..._core.types import Floats
from ..._features.rows import RowVariable, SortedRows
from ..._solver.partitioned import KeyedProblem, PartitionedProblem
from ..._solver.problem import MomentConditions, Problem, Quotas
from ..design_matrix import DesignMatrix
from ..task import Task, Worth
from .table import PartitionedPopulation


class PartitionedTask(Task):
    population: PartitionedPopulation

    @cached_property
    def parts(self) -> Partitions[SortedRows]:
        table = self.population.table
        return table.parts.map(self.rows.format.rows, table.orders).cache()

    def problem(
        self,
        features: DesignMatrix,
        moments: MomentConditions,
        leverage: Floats,
        soft: bool,
        worth: Worth | None = None,
    ) -> Problem:
        """Each row's leverage is worked out where the row is, so the one given is not used."""
        own = super().problem(features, moments, leverage, soft, worth)
        arm = int(self.rows.treatment[features.rows.start]) if self.design.matched_arms else None
        has_sides = arm is None and bool(self.design.arms)
        blank, linear_leverage = features.on(self.rows.nobody, slice(0)), self._leverage
        worth = worth if own.rewards is not None else None
        settings = {
            name: getattr(own, name)
            for name in ("moments", "seed", "solver", "smoothing", "is_weighting")
        }

        def on(rows: SortedRows) -> KeyedProblem:
            assert rows.keys is not None
            matrix = blank.on(rows, run := rows.arm(arm))
            leverage = matrix.basis.with_rarity(rows.derived(linear_leverage))[run]
            if matrix.factors is not None:
                leverage = leverage * (1 + np.abs(matrix.factors[0]))
            quotas = None
            if has_sides and matrix.factors is not None:
                quotas = Quotas(np.zeros(len(rows), dtype=np.intp), None, matrix.factors[0])
            return KeyedProblem(
                matrix, weights=rows.usable_weights[run], leverage=leverage, quotas=quotas,
                rewards=worth and worth(matrix), keys=rows.keys[run], **settings,
            )  # fmt: skip

        sample, stands_for = on(self.rows), self.rows.stands_for[features.rows]
        fields: dict[str, Any] = vars(sample) | {"weights": sample.weights * stands_for}
        return PartitionedProblem(**fields, parts=self.parts.map(on), stands_for=stands_for)

    @cached_property
    def _leverage(self) -> RowVariable:
        linear = self.linear.on(self.rows.nobody)
        return lambda rows: linear.on(rows).leverage()
