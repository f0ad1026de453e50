# Shuffling the rows beats drawing them with replacement.
# Mishchenko, Khaled and Richtárik, NeurIPS 2020.
data: {name: w8a}
model: {intercept: false, l2: L/sqrt(n)}
epochs: 250
seeds: 3
record: {every: 245}    # 2.5 epochs: reshuffling is far nearer at an epoch's end than in its middle
methods:
  - &shuffled
    use: sgd
    name: reshuffle
    batch_size: 512
    learning_rate: min(1/Lb, 1/(mu + mu/3*max(0, t - floor(steps/40))))
  - <<: *shuffled
    name: shuffle once
    sampling: shuffle_once
  - <<: *shuffled
    name: replacement
    sampling: replacement
    learning_rate: min(1/Lb, 1/(mu + mu/2*max(0, t - floor(steps/40))))
