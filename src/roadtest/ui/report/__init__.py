"""Views of runs, trials and comparisons: the terminal, files and chat messages. They decide nothing."""
