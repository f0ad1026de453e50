"""The least objective in float64, with a bound on its error.

It judges the methods, so it shares no arithmetic with them: it is NumPy and SciPy on the textbook's
formulas, and compiles nothing. A user's own convex terms reach it as functions of NumPy arrays.
"""
