# The CSAN paper's 66-point grid, with every trial run to its end.
recipe: paper
prune: false
search:
  alpha: {grid: [0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5]}
  beta: {grid: [1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1]}
