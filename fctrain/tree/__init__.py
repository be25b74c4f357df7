"""The prefix tree, with which a prefix that several sequences share is computed only once.

Tool-calling rows mostly begin with the same long system prompt and tool list. Their tokens are merged into a tree, and
the model reads the tree as one sequence in which each token attends only to its ancestors. The losses and gradients
equal those of a padded batch, up to rounding.

To follow a training step, read `packing` (rows to batches), `layout` (the tree), `schedule` (a tree to forward passes),
`passes` (running them), `layers` (the decoder layer), `attention` (with its back ends `tiled`, `flash` and
`cpu_flash`), `projections` (LoRA), `elementwise` and `head`. `kernels` chooses the fastest routine for a matrix
product, and `heap` makes a CPU's memory cheaper to allocate.

`decoding` generates with the tree. It keeps a batch's keys and values in `batch_cache`, and those of earlier batches in
`prefix_cache`.

On a GPU, `training_graphs` and `decoding_graphs` replay small steps from the CUDA graphs that `capture` records.
"""
