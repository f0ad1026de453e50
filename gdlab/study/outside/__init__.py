"""Outside solvers: code that gdlab cannot step through, so reruns at growing budgets."""
