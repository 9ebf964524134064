"""Which broker objects a policy stands for. Pure: no I/O, clock or randomness."""
