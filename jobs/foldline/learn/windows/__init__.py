"""Secondary-structure prediction by binary SVMs on one-hot windows, and the rules that explain them."""
