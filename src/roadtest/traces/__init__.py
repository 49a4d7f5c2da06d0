"""Read logs, spans and message lists from outside roadtest as traces.

`reading` opens files and gives each record to a format in `formats`. A format returns a trace, or spans, which `spans`
puts together. `steps` and `messages` read the lists inside a record.
"""
