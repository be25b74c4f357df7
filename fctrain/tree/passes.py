"""Running a prefix tree through the model in several forward passes, as schedule.py has planned them.

The tree is cut into pieces, and a piece attends to ancestors that lie in earlier pieces. So those ancestors first go
through the model without an autograd graph, and each layer's keys and values for them are kept. The pieces that attend
to them add up the gradients of those keys and values, in float32. When the ancestors are computed again with a graph,
the sums are added to their backward pass. By the chain rule, the adapter's gradient is then that of one pass over the
whole tree.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fctrain.tree.attention import head_size_of, tree_attention
from fctrain.tree.head import score_targets
from fctrain.tree.layout import PrefixTree
from fctrain.tree.schedule import PackedTree, PassSchedule, TreePass
from fctrain.tree.training_graphs import TrainingGraphs


@dataclass(frozen=True)
class TokenScores:
    """The model's outputs for each token of a batch of sequences, under the names that TRL's losses read.

    Each is [sequences, longest length - 1]. Column t describes the prediction of token t + 1, and is zero where that
    token is not trained.
    """

    log_probs: Tensor
    entropy: Tensor
    is_top1: Tensor
    mean_logits: Tensor
    label_mask: Tensor


@dataclass
class _KeptStates:
    """One layer's keys, or its values, that are kept after a forward pass so that later passes can attend to them.

    They belong to those nodes of one piece of the prefix tree that are ancestors of later pieces.
    """

    states: Tensor  # [1, key heads, kept nodes, head size]

    @cached_property
    def grad(self) -> Tensor:
        """The gradient of these kept keys or values, summed in float32 over the passes that have attended to them.

        It is allocated on first use, so that scoring without gradients takes no memory for it.
        """
        return torch.zeros_like(self.states, dtype=torch.float32)


# piece -> (layer index, "key" or "value") -> what is kept
_Store = dict[int, dict[tuple[int, str], _KeptStates]]


def run_passes(
    model: PeftModel,
    schedule: PassSchedule,
    backward: Callable[[TokenScores], None] | None = None,
    before_pass: Callable[[bool], None] = lambda _: None,
    graphs: TrainingGraphs | None = None,
) -> TokenScores:
    """Runs the forward passes that `schedule` lists for a prefix tree, and returns its sequences' per-token outputs.

    To train, give a `backward` function that computes the loss from such outputs and backpropagates it. It is called
    after each pass that builds an autograd graph. Only the outputs of that pass have a gradient, and those that no pass
    has computed yet are zero, so only the last call sees the whole loss.

    `before_pass` is called before every pass, with whether that pass will go backward. `graphs` replays a training
    step that is one small pass.
    """
    packed, device = schedule.packed, model.device
    # A copy to a GPU waits until the GPU is idle, so all the copies are made before the model's work is queued.
    prediction_of_token = torch.as_tensor(packed.prediction_of_token, device=device)
    loss_masks = [torch.tensor(sequence.loss_mask[1:]) for sequence in schedule.sequences]
    label_mask = pad_sequence(loss_masks, batch_first=True).to(device)
    # The four scores of `score_targets`, each as [predictions].
    dtypes = torch.float32, torch.float32, torch.bool, torch.float32
    scores = [torch.zeros(len(packed.nodes), dtype=dtype, device=device) for dtype in dtypes]

    def to_padded(by_prediction: Tensor) -> Tensor:
        by_token = by_prediction.index_select(0, prediction_of_token)
        return by_token.new_zeros(label_mask.shape).masked_scatter(label_mask, by_token)

    def scores_so_far() -> TokenScores:
        log_probs, entropy, is_top1, mean_logits = map(to_padded, scores)
        return TokenScores(log_probs, entropy, is_top1, mean_logits, label_mask)

    if len(schedule.passes) > 1 or not backward:
        graphs = None
    store: _Store = {}
    dropout = _RepeatableDropout(model, schedule)
    for tree_pass, released in zip(schedule.passes, schedule.released_pieces(), strict=True):
        before_pass(tree_pass.backward)
        with dropout.applied_to(tree_pass), torch.set_grad_enabled(tree_pass.backward):
            start, stop = tree_pass.predictions.start, tree_pass.predictions.stop
            of_pass = _run_pass(model, packed, tree_pass, store, graphs)
            scores = [
                torch.cat([earlier[:start].detach(), new, earlier[stop:].detach()])
                for earlier, new in zip(scores, of_pass, strict=True)
            ]
            if tree_pass.backward and backward:
                backward(scores_so_far())
        for piece in released:
            store.pop(piece, None)
    return scores_so_far()


def predicting_states(model: PeftModel, schedule: PassSchedule) -> Tensor:
    """Runs a schedule of one pass, and returns the hidden state that predicts each trained token of its sequences."""
    packed, [tree_pass] = schedule.packed, schedule.passes
    predicting = np.searchsorted(tree_pass.nodes, packed.nodes[packed.prediction_of_token])
    return _hidden_states(model, packed.tree, tree_pass, {}, torch.as_tensor(predicting, device=model.device))


def _run_pass(
    model: PeftModel, packed: PackedTree, tree_pass: TreePass, store: _Store, graphs: TrainingGraphs | None
) -> list[Tensor]:
    """Runs the model on the part of a prefix tree that `tree_pass` names, and scores the trained tokens in that part.

    It reads the keys and values of earlier passes from `store`, and adds those that later passes need. Returns four
    tensors: each target's log-probability, the entropy, whether the target is the likeliest, and the mean logit.
    """
    predictions = tree_pass.predictions
    if predictions:
        predicting = np.searchsorted(tree_pass.nodes, packed.nodes[predictions.start : predictions.stop])
        targets = packed.targets[predictions.start : predictions.stop]
    else:
        # One token is scored and then dropped, so that the backward pass still goes through every layer.
        predicting = targets = np.zeros(1, dtype=np.int64)
    predicting_rows, target_ids = (torch.as_tensor(array, device=model.device) for array in (predicting, targets))
    hidden = graphs.hidden_states(packed.tree, predicting_rows) if graphs else None
    if hidden is None:
        hidden = _hidden_states(model, packed.tree, tree_pass, store, predicting_rows)
    scores = score_targets(model.get_output_embeddings(), hidden, target_ids)
    return [score[: len(predictions)] for score in scores]


def _hidden_states(
    model: PeftModel, tree: PrefixTree, tree_pass: TreePass, store: _Store, output_rows: Tensor
) -> Tensor:
    """Runs the decoder on the nodes of one pass, and returns its output [output rows, hidden size]."""
    to_device = partial(torch.as_tensor, device=model.device)
    tokens, positions = to_device(tree.tokens[tree_pass.nodes]), to_device(tree.positions[tree_pass.nodes])
    rows_to_keep = to_device(np.searchsorted(tree_pass.nodes, tree_pass.nodes_to_keep))
    subtree = tree.subtree(tree_pass.kept_ancestors, tree_pass.nodes)
    attend_in_tree = tree_attention(subtree, model.device, model.dtype, head_size_of(model.config))

    def with_kept(states: Tensor, name: tuple[int, str]) -> Tensor:
        """Returns one layer's keys or values, preceded by those of the ancestors that earlier forward passes computed.

        It also stores the ones that later passes will attend to. `name` is the layer's index, and "key" or "value".
        """
        ancestors = [(store[piece][name], count) for piece, count in tree_pass.kept_by_piece.items()]
        own = None
        if len(rows_to_keep):
            if not tree_pass.backward:
                store.setdefault(tree_pass.piece, {})[name] = _KeptStates(states.index_select(2, rows_to_keep))
            own = store[tree_pass.piece][name]
        if not ancestors and not own:
            return states
        return _KeptFunction.apply(states, ancestors, own, rows_to_keep)

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        return attend_in_tree(query, with_kept(key, (layer, "key")), with_kept(value, (layer, "value")), scale)

    return model.get_decoder()(
        input_ids=tokens[None],
        position_ids=positions[None],
        attend=attend,
        output_nodes=output_rows,
        use_cache=False,
    ).last_hidden_state[0]


class _KeptFunction(torch.autograd.Function):
    """Prepends the keys of earlier forward passes to those of the current one, and carries gradients between passes.

    It does the same for values. `states` holds the current pass's, as [1, key heads, nodes, head size]. `ancestors` has
    what was kept of each earlier piece of the prefix tree, with how many of its first nodes to use. `own` is the kept
    copy of `states` at the nodes `rows_to_keep`, or None. The gradient that other passes have summed for that copy is
    added to the gradient of `states`.
    """

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        ancestors: list[tuple[_KeptStates, int]],
        own: _KeptStates | None,
        rows_to_keep: Tensor,
    ) -> Tensor:
        ctx.kept = ancestors, own, rows_to_keep
        return torch.cat([*(kept.states[:, :, :count] for kept, count in ancestors), states], 2)

    # The output is [K_ancestors; K], and later pieces have used a copy of K[rows_to_keep]. With the output's gradient
    # split in the same way, as [G_ancestors; G]:
    #     the ancestors' sums += G_ancestors
    #     grad_K               = G, plus this piece's own sum at rows_to_keep
    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        [grad] = grad_outputs
        ancestors, own, rows_to_keep = ctx.kept
        del ctx.kept  # The graph may outlive this pass, and must not hold on to the store.
        for kept, count in ancestors:
            kept.grad[:, :, :count] += grad[:, :, :count]
            grad = grad[:, :, count:]
        if own:
            grad = grad.float().index_add(2, rows_to_keep, own.grad).to(grad.dtype)
        return grad, None, None, None


class _RepeatableDropout:
    """Makes LoRA dropout repeat its masks for a token that is computed twice, first without gradients and then with.

    The two forward passes have different shapes, so restoring the random state would not be enough. Instead, each
    dropout module draws a mask for a whole piece of the prefix tree from a seed of its own, and a pass takes the mask's
    rows for the nodes that it computes.
    """

    def __init__(self, model: PeftModel, schedule: PassSchedule) -> None:
        self.modules: list[torch.nn.Dropout] = []
        if model.training and len(schedule.passes) > 1:
            self.modules = [module for module in model.modules() if isinstance(module, torch.nn.Dropout) and module.p]
        # A piece's last pass computes all of it.
        self.nodes_of_piece = {tree_pass.piece: tree_pass.nodes for tree_pass in schedule.passes}
        self.seed = int(torch.randint(2**31, ())) if self.modules else 0
        self.device = model.device

    @contextmanager
    def applied_to(self, tree_pass: TreePass) -> Iterator[None]:
        """Makes the model's dropout modules use repeatable masks for one forward pass, within a `with` block.

        The block must include the backward pass, in which activation checkpointing runs the layers again.
        """
        if not self.modules:
            yield
            return
        piece_nodes = self.nodes_of_piece[tree_pass.piece]
        rows = torch.as_tensor(np.searchsorted(piece_nodes, tree_pass.nodes), device=self.device)

        def drop(probability: float, seed: int, inputs: Tensor) -> Tensor:  # `inputs` is [tokens, features].
            mask = torch.empty(
                (max(len(piece_nodes), len(inputs)), inputs.size(1)), dtype=torch.bool, device=self.device
            )
            mask.bernoulli_(1 - probability, generator=torch.Generator(self.device).manual_seed(seed))
            # After its keys and values, the last layer may take only the rows that predict. No other pass sees those.
            mask = mask[rows] if len(inputs) == len(rows) else mask[: len(inputs)]
            return inputs * mask / (1 - probability)

        first_seed = self.seed + tree_pass.piece * len(self.modules)
        for seed, module in enumerate(self.modules, first_seed):
            module.forward = partial(drop, module.p, seed)  # type: ignore[method-assign]
        try:
            yield
        finally:
            for module in self.modules:
                del module.forward
