# The campaign that `csan tune` runs unless given another. Settings that a method lacks are left out.
trials: 24
search:
  alpha: {log: [0.1, 5]}
  beta: {log: [1e-5, 1]}
  chi: {log: [0.1, 30]}
  lr: {log: [2e-4, 1e-2]}
