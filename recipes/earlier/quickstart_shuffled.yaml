defaults: [quickstart, _self_]

curriculum: mixed
sft: {epochs: 1.58}
