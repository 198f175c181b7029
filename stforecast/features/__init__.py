"""All that is fitted without gradients, and the windows that a network is given."""
