# Plain SFT: all rows, shuffled, in one stage.
mixed: {rows: [single_turn, multi_turn, multi_step], epochs: null, learning_rate: null, rows_per_step: null}
