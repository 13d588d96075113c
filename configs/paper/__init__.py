"""The settings of the cells of Khalighinejad et al."""
