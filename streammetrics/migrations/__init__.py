"""All code that reads what older releases stored. The rest knows only today's format.

`states` rewrites the header of a state before any object is built from it. `watch` converts the
one kind of file that needs more than that: a checkpoint of `watch` that is not a database.
`pickles` finds the classes that older pickles name, and `reports` converts those of reports.
"""
