# The SFT stages, in order. `replay` adds that share of the earlier stages' rows. A null takes the value under `sft`.
single_turn: {rows: [single_turn], replay: 0.0, epochs: null, learning_rate: null, rows_per_step: null}
multi_turn: {rows: [multi_turn], replay: 0.2, epochs: null, learning_rate: null, rows_per_step: null}
multi_step: {rows: [multi_step], replay: 0.2, epochs: null, learning_rate: null, rows_per_step: null}
