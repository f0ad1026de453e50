# On separable data, GD's weights grow as ln t along the hard-margin solution, here (0.5, 0.5).
# Soudry, Hoffer, Nacson, Gunasekar and Srebro, JMLR 2018.
data:
  path: [support-vectors.csv, off-margin.csv]    # four rows on the margin; those and six beyond it
  label: y
model: {intercept: false, reduction: sum}
steps: 100000
record: {log: 100}
methods:
  - {use: gd, learning_rate: 0.25/L}    # 1/8 for the four rows
