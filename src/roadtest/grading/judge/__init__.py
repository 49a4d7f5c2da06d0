"""The model judge: what it is shown, how its reply is read, and what it has said before."""
