"""From suite and task files to validated tasks, with the file and line of every mistake."""
