# Step sizes far past 2/L make the loss oscillate at first, and end lower for it.
# Wu, Bartlett, Telgarsky and Yu, COLT 2024.
data: {path: four-rows.csv, label: y}
model: {intercept: false}
steps: 1024
record: {every: 1}
methods:
  - {use: gd, learning_rate: [4, 8, 16, 32]}
