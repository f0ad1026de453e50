# One gradient step on five news articles, by their word counts: about fruit (1) or computers (0).
# The worked example of COMP90049, University of Melbourne, 2022, week 7.
data: {path: fruit.csv, label: fruit, test: fruit-test.csv}
model:
  init: [0.2, 0.3, -2.2, 3.3, -0.2]    # the intercept first
  reduction: sum
steps: 1
methods:
  - use: gd
    learning_rate: 0.1
