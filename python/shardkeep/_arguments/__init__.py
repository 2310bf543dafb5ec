"""The arguments of the public calls, turned into what the core takes.

Only what Python's types leave open is checked here. The core checks the values, so that the command
line and the C++ API refuse the same things in the same words.
"""
