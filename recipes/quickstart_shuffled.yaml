# fctrain train --multirun recipe=quickstart,quickstart_shuffled run_dir=runs/curriculum
#
# An ablation of the curriculum: the quickstart with all its rows shuffled into one stage of as many steps.
defaults: [quickstart, _self_]

curriculum: mixed
