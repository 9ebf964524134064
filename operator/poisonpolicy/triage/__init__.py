"""Which dead letters an action means, what they have in common, and how far it has got. Pure."""
