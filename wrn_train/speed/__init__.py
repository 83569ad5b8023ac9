"""What changes the time and never the maths: rewrites of the network, compilation, graphs, and their check."""
