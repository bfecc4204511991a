# For a GPU cluster. The model is small beside a GPU, so four trials share each one.
trials: 200
seconds: 14400
gpu_share: 0.25
settings:
  batch_size: 1024
search:
  alpha: {log: [0.1, 5]}
  beta: {log: [1e-5, 1]}
  chi: {log: [0.1, 30]}
  lr: {log: [5e-4, 1e-2]}
  hidden: {choice: [512, 1024, 2048]}
  dropout: {uniform: [0.1, 0.5]}
