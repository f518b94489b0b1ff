"""The variables and the verbose log of oneDNN, for the programs that stand in for its users."""
