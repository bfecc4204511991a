# The CSAN paper's sweep of chi. Its text names 5, 10 and 30; the other points are ours.
recipe: paper
prune: false
search:
  chi: {grid: [0, 1, 5, 10, 15, 20, 25, 30, 50, 100]}
