"""Accuracy on rows that the command line never reads, beside other libraries' accuracy.

`protocols` and `peers` also run in the peers' environment, so they import nothing from
`recbole_rgcf` and use no syntax of Python 3.15.
"""
