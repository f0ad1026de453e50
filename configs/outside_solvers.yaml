# gdlab's methods beside scikit-learn's and SciPy's. See the figure against seconds.
data: {name: digits, standardize: true}
model: {l2: 1e-2}
epochs: 100
tolerance: {gap: 1e-10}
select: seconds
methods:
  - use: lbfgs
  - use: newton
  - use: sklearn.lbfgs
  - use: sklearn.newton-cg
  - use: scipy.L-BFGS-B
  - use: scipy.trust-ncg
