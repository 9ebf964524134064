"""`poisonpolicy demo`: the whole story, on a sandbox."""
