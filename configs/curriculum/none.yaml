# No SFT: for DPO rounds on top of init_from.
{}
