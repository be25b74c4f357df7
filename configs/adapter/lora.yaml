rank: 16
alpha: 32
dropout: 0.0 # on the tree path, rows that share a prefix share its dropout
target_modules: all-linear # or a list, such as [q_proj, v_proj]
train_markers: false # also train the embedding and head rows of the dialect's markers, as a base model needs
