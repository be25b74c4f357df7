max_cases: 1000 # turns of each held-out split; null for all
max_new_tokens: 1024 # for evaluation and mining; a reply that runs into it fails
