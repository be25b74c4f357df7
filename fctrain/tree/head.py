"""The output head, which scores only the trained positions and saves no logits for the backward pass.

The head's weights are frozen, except for the embeddings of a few special tokens. So the gradient of a log-probability
with respect to its hidden state can be computed during the forward pass. That is one vector of the hidden size for each
position, which is far smaller than the logits, and with it they need not be computed again.
"""

from typing import Any

import torch
from torch import Tensor

from fctrain.tree.kernels import compile_on_gpu, matmul

LOGITS_PER_CHUNK = {"cpu": 1 << 23, "cuda": 1 << 27}  # The most logits that exist at a time.


def trainable_embeddings(layer: torch.nn.Module) -> tuple[Tensor, list[int], Tensor]:
    """Splits the input embeddings or the output head into their frozen and their trainable part.

    Returns the frozen matrix [vocabulary, hidden size], the ids of the tokens whose embeddings the adapter replaces,
    and the adapter's embeddings for those tokens [ids, hidden size]. The last two may be empty.
    """
    token_adapter = getattr(layer, "token_adapter", None)
    if token_adapter is None:
        weight: Tensor = layer.weight  # type: ignore[assignment]
        return weight, [], weight[:0]
    trainable = token_adapter.trainable_tokens_delta["default"]
    return token_adapter.base_layer.weight, token_adapter.token_indices["default"], trainable


def score_targets(head: torch.nn.Module, hidden: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
    """Scores the target tokens [n] that the hidden states [n, hidden size] should predict.

    Returns four tensors of the shape [n]: the target's log-probability, the entropy of the prediction, whether the
    target is the likeliest token, and the mean logit. Only the first has a gradient.
    """
    frozen, trainable_ids, trainable = trainable_embeddings(head)
    return _HeadFunction.apply(hidden, trainable, frozen, targets.new_tensor(trainable_ids), targets)


@compile_on_gpu
def _softmax_and_scores(logits: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
    """Takes the softmax of `logits` [n, vocabulary], and scores it against the token ids in `targets` [n, 1].

    Returns the probabilities, and then for each position the target's log-probability, the entropy, whether the target
    is the likeliest token, and the mean logit.
    """
    log_probs = logits.log_softmax(-1, dtype=torch.float32)
    probs = log_probs.exp()
    target_log_probs = log_probs.gather(1, targets)[:, 0]
    is_top1 = logits.gather(1, targets)[:, 0] == logits.amax(-1)
    entropy = -log_probs.mul_(probs).sum(-1)
    return probs.to(logits.dtype), target_log_probs, entropy, is_top1, logits.mean(-1, dtype=torch.float32)


class _HeadFunction(torch.autograd.Function):
    """The forward and backward pass from the last hidden states to the target tokens' log-probabilities.

    The logits are computed for one chunk of positions at a time and are never saved, which keeps their memory small.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, trainable: Tensor, frozen: Tensor, trainable_ids: Tensor, targets: Tensor
    ) -> Any:
        chunk_size = max(1, LOGITS_PER_CHUNK[hidden.device.type] // len(frozen))
        trainable = trainable.to(frozen.dtype)
        chunks = zip(hidden.to(frozen.dtype).split(chunk_size), targets[:, None].split(chunk_size), strict=True)
        scores = []
        dlogp_dhidden = []  # Each is [chunk, hidden size].
        dlogp_dtrainable_logits = []  # Each is [chunk, trainable tokens].
        for chunk_hidden, chunk_targets in chunks:
            logits = matmul(chunk_hidden, frozen.T).index_copy_(1, trainable_ids, chunk_hidden @ trainable.T)
            probs, target_log_probs, *metrics = _softmax_and_scores(logits, chunk_targets)
            scores.append((target_log_probs, *metrics))
            if any(ctx.needs_input_grad):
                # This is p - onehot(target). Subtracting before the product, with expm1, keeps the small gradient of a
                # confident prediction accurate in 16 bits.
                residual = probs.scatter_(1, chunk_targets, target_log_probs.expm1()[:, None].to(probs.dtype))
                dlogp_dtrainable_logits.append(-residual[:, trainable_ids])
                frozen_residual = residual.index_fill_(1, trainable_ids, 0)
                dlogp_dhidden.append(dlogp_dtrainable_logits[-1] @ trainable - matmul(frozen_residual, frozen))
        if dlogp_dhidden:
            ctx.save_for_backward(torch.cat(dlogp_dhidden), torch.cat(dlogp_dtrainable_logits), hidden)
        outputs = tuple(torch.cat(chunks_of_score) for chunks_of_score in zip(*scores, strict=True))
        ctx.mark_non_differentiable(*outputs[1:])
        return outputs

    # For one position, with the hidden state h, the head's matrix W, p = softmax(W h) and logp = log p[target]:
    #     dlogp/dlogits = onehot(target) - p
    #     dlogp/dh      = (onehot(target) - p) W
    # The forward pass has saved the second, and the trainable tokens' entries of the first. That leaves
    #     grad_h    = grad_logp dlogp/dh
    #     grad_W[t] = the sum over positions of grad_logp dlogp/dlogits[t] h,    for each trainable token t
    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        grad_log_probs = grad_outputs[0][:, None]  # [n, 1]
        dlogp_dhidden, dlogp_dtrainable_logits, hidden = ctx.saved_tensors
        grad_trainable = None
        if ctx.needs_input_grad[1]:
            grad_trainable = (grad_log_probs * dlogp_dtrainable_logits).T @ hidden.float()
        grad_hidden = grad_log_probs * dlogp_dhidden
        return grad_hidden, grad_trainable, None, None, None
