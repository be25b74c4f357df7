# fctrain train --multirun recipe=quickstart,quickstart_shuffled run_dir=runs/curriculum
#
# An ablation of the curriculum: the quickstart with all its rows shuffled into one stage. That stage has as many steps
# as the quickstart's three stages have together.
defaults: [quickstart, _self_]

curriculum: mixed
sft: {epochs: 1.58}
