# yaml-language-server: $schema=spec.schema.json
# Models a table of 392 cars. Needs no download.
# For your own table: python -m sweep.run search_spaces/table.yaml data=my.csv
# Then: python -m sweep.generate -n 1000 --out rows.csv
data: auto-mpg
objective: samples
trials: 8
epochs: 54
space:
  beta: {low: 0.25, high: 1, log: true}
  z_dim: [16, 32]
  lr: {low: 3.0e-3, high: 2.0e-2, log: true}
