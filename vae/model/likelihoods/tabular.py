"""The likelihood for tables: a categorical distribution over the states of each column, and a logistic for scores.

A state is a category, a frequent number, "missing", or "other number". A cell in the last state also has a score, which
is the logit of its quantile. Zero-inflated, skewed and partly missing columns therefore need no special handling.
`vae.data.tabular.column` defines how a cell is encoded as one float.
"""

import math
from collections import Counter
from itertools import accumulate
from typing import override

import torch
from torch import Tensor

from vae.data.modality import Shape
from vae.data.tabular.column import FIRST_STATE, MAX_SCORE, UNSEEN_VALUE
from vae.data.tabular.transform import TabularTransform
from vae.model.likelihoods.base import Likelihood

_SCORE_STD = math.pi / math.sqrt(3)  # of the standard logistic distribution
_MAX_INPUT_SCORE = 10
_MIN_LOG_SCALE = -5.0
_MAX_MASK_RATE = 0.5


class TabularLikelihood(Likelihood):
    """Independent distributions for C columns. The decoder outputs state logits, score locations and score log scales.

    Internally the columns are sorted by their number of states, so that all columns with the same number share one
    softmax call. Single-state columns come first, and have no logit. The states of all columns are concatenated along
    one axis of length S.
    """

    column_order: Tensor  # (C,): the permutation that sorts the columns
    inverse_column_order: Tensor  # (C,)
    state_offsets: Tensor  # (C,): the index of each sorted column's first state
    score_states: Tensor  # (C,): the index of "other number" within each sorted column, or -1 if it has none
    score_columns: Tensor  # the indices of the sorted columns that have scores
    is_label: Tensor  # (C,)
    state_columns: Tensor  # (S,): the index of the sorted column of each state
    state_frequencies: Tensor  # (S,): the relative frequency of each state in the training data
    state_scores: Tensor  # (S,): the score of each frequent number, and 0 for other states
    is_missing_state: Tensor  # (S,)
    is_pooled_state: Tensor  # (S,): whether the state represents all rare categories of its column

    def __init__(self, shape: Shape, transform: TabularTransform) -> None:
        super().__init__(shape, transform)
        train_count = sum(transform.columns[0].state_counts)
        order = sorted(range(len(transform.columns)), key=lambda index: len(transform.columns[index].state_counts))
        columns = [transform.columns[index] for index in order]
        sizes = [len(column.state_counts) for column in columns]  # the number of states of each column
        score_columns = [index for index, column in enumerate(columns) if column.knots]
        # (number of states, number of columns) for each softmax call
        self.state_count_groups = [(size, column_count) for size, column_count in Counter(sizes).items() if size > 1]
        self.single_state_count = sizes.count(1)
        self.logit_count = sum(sizes) - self.single_state_count
        self.output_shape = (self.logit_count + 2 * len(score_columns),)
        self.unseen_value_nll = math.log(train_count + 1)
        states = [(column, state) for column, size in zip(columns, sizes, strict=True) for state in range(size)]
        self.register_constants(
            column_order=torch.tensor(order),
            inverse_column_order=torch.tensor(order).argsort(),
            state_offsets=torch.tensor([0, *accumulate(sizes[:-1])]),
            score_states=torch.tensor(
                [size - 1 if column.knots else -1 for column, size in zip(columns, sizes, strict=True)]
            ),
            score_columns=torch.tensor(score_columns, dtype=torch.int64),
            is_label=torch.tensor([column.is_label for column in columns]),
            state_columns=torch.tensor([index for index, size in enumerate(sizes) for _ in range(size)]),
            state_frequencies=torch.tensor([count for column in columns for count in column.state_counts])
            / train_count,
            state_scores=torch.tensor([sum(column.level_scores[state : state + 1], 0.0) for column, state in states]),
            is_missing_state=torch.tensor(
                [bool(column.counts[0]) and state == len(column.levels) for column, state in states]
            ),
            is_pooled_state=torch.tensor([column.has_pooled_level and state == 0 for column, state in states]),
        )

    @override
    def to_encoder_input(self, x: Tensor) -> Tensor:
        """Return the centered one-hot states, followed by the standardized scores. An unknown cell is all zeros."""
        cells = x[:, self.column_order].masked_fill(self.is_label, math.nan)
        if self.training:
            # Masking 10% of the cells on average teaches the model to impute. In most rows the rate is near 0.
            mask_rates = torch.rand_like(cells[:, :1]) ** 4 * _MAX_MASK_RATE
            cells = cells.masked_fill(torch.rand_like(cells) < mask_rates, math.nan)
        states, is_known, is_score = self._get_state_indices(cells)
        known_mask = is_known.to(cells)
        one_hot = torch.zeros_like(self.state_frequencies.expand(cells.shape[0], -1)).scatter(1, states, known_mask)
        centered = (one_hot - self.state_frequencies * known_mask[:, self.state_columns])[:, self.single_state_count :]
        scores = cells.where(is_score, self.state_scores[states] * known_mask)
        return torch.cat([centered, scores.clamp(-_MAX_INPUT_SCORE, _MAX_INPUT_SCORE) / _SCORE_STD], 1)

    @override
    def compute_input_offset(self, mean_item: Tensor) -> Tensor:
        return mean_item.new_zeros(self.logit_count + len(self.column_order))  # the inputs are already centered

    @override
    def compute_initial_bias(self, mean_item: Tensor) -> Tensor:
        logits = self.state_frequencies[self.single_state_count :].log()
        return torch.cat([logits, logits.new_zeros(2 * len(self.score_columns))])

    @override
    def mean(self, params: Tensor) -> Tensor:
        """Return the most probable state of each cell, or the median score if that state is "other number"."""
        logits, locations, _ = self._split_params(params)
        return self._select_cells(logits, locations)

    @override
    def sample(self, params: Tensor, generator: torch.Generator | None) -> Tensor:
        logits, locations, log_scales = self._split_params(params)
        uniform = torch.rand(params.shape, generator=generator).to(params).clamp(1e-9, 1 - 1e-7)
        score_count = len(self.score_columns)
        state_uniform, score_uniform, _ = uniform.split([self.logit_count, score_count, score_count], 1)
        perturbed_logits = logits - (-state_uniform.log()).log()  # the Gumbel-max trick
        return self._select_cells(perturbed_logits, locations + log_scales.exp() * score_uniform.logit())

    @override
    def generate(self, params: Tensor, generator: torch.Generator | None) -> Tensor:
        return self.sample(params, generator)

    def mask_missing_cells(self, x: Tensor) -> Tensor:
        """Replace each cell in the "missing" state with NaN, which the encoder treats as unknown."""
        states, is_known, _ = self._get_state_indices(x[:, self.column_order])
        return x.masked_fill((self.is_missing_state[states] & is_known)[:, self.inverse_column_order], math.nan)

    def predict_cells(self, params: Tensor) -> Tensor:
        """Return the most probable non-missing value of each cell, averaged over K decoder outputs (N, K, ...)."""
        logits, locations, _ = self._split_params(params)
        probabilities = self._compute_state_log_probs(logits).exp().mean(1).masked_fill(self.is_missing_state, -1)
        return self._select_cells(probabilities[:, self.single_state_count :], locations.mean(1))

    @override
    def compute_nll(self, params: Tensor, x: Tensor) -> Tensor:
        """Sum the NLL over the known cells. The label column is included only in training mode.

        A value that is not in the training data has an NLL of at least `unseen_value_nll` = log(row count + 1).
        """
        cells = x[:, self.column_order]
        if not self.training:
            cells = cells.masked_fill(self.is_label, math.nan)
        states, is_known, is_score = (tensor[:, None] for tensor in self._get_state_indices(cells))  # (N, 1, C)
        logits, locations, log_scales = self._split_params(params)
        state_log_probs = self._compute_state_log_probs(logits).gather(2, states.expand(-1, params.shape[1], -1))

        is_score = is_score[..., self.score_columns]
        scores = cells[:, None, self.score_columns].where(is_score, 0)
        distances = ((scores - locations) * (-log_scales).exp()).abs()
        score_nll = (distances - 2 * distances.sigmoid().log() + log_scales) * is_score  # the logistic NLL

        is_unseen = (cells > MAX_SCORE) & (cells <= UNSEEN_VALUE)
        unseen_nll = (self.unseen_value_nll + UNSEEN_VALUE - cells).where(is_unseen, 0).sum(1, keepdim=True)
        return score_nll.sum(2) - (state_log_probs * is_known).sum(2) + unseen_nll

    def _get_state_indices(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return for sorted `cells` (N, C) the index on the state axis, whether it is valid, and which are scores."""
        is_score = (cells.abs() <= MAX_SCORE) & (self.score_states >= 0)
        is_known = is_score | (cells >= FIRST_STATE)
        states = (cells - FIRST_STATE).where(is_known, 0).long().where(~is_score, self.score_states)
        return self.state_offsets + states, is_known, is_score

    def _split_params(self, params: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        score_count = len(self.score_columns)
        logits, locations, log_scales = params.split([self.logit_count, score_count, score_count], -1)
        return logits, locations, log_scales.clamp(_MIN_LOG_SCALE, -_MIN_LOG_SCALE)

    def _split_into_groups(self, logits: Tensor) -> list[Tensor]:
        """Return one tensor (..., columns, states) for each of `state_count_groups`."""
        groups = self.state_count_groups
        chunks = logits.split([size * column_count for size, column_count in groups], -1) if groups else ()
        return [
            chunk.unflatten(-1, (column_count, size))
            for chunk, (size, column_count) in zip(chunks, groups, strict=True)
        ]

    def _compute_state_log_probs(self, logits: Tensor) -> Tensor:
        """Return the log probability (..., S) of each state within its column."""
        single_state_log_probs = logits.new_zeros(*logits.shape[:-1], self.single_state_count)
        group_log_probs = [group.log_softmax(-1).flatten(-2) for group in self._split_into_groups(logits)]
        return torch.cat([single_state_log_probs, *group_log_probs], -1)

    def _select_cells(self, logits: Tensor, scores: Tensor) -> Tensor:
        """Select the state with the highest logit for each cell, except pooled states, which have no value."""
        logits = logits.masked_fill(self.is_pooled_state[self.single_state_count :], -math.inf)
        single_states = logits.new_zeros(logits.shape[0], self.single_state_count, dtype=torch.int64)
        states = torch.cat([single_states, *(group.argmax(-1) for group in self._split_into_groups(logits))], 1)
        state_cells = (states + FIRST_STATE).to(scores)
        score_cells = state_cells.index_copy(1, self.score_columns, scores.clamp(-MAX_SCORE, MAX_SCORE))
        return score_cells.where(states == self.score_states, state_cells)[:, self.inverse_column_order]
